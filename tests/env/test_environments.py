import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf.wrappers_pb2 import Int64Value

from env_service.options import EnvOptions
from kernel_env.details import get_detail
from kernel_env.errors import SetupError
from kernel_env.v1.env_pb2 import ListTasksRequest
from kernel_env.v1.kernel_pb2 import KernelAction
from tests.env.support import COUNTER, RELU, WatchedEvaluator
from tests.support import status


def test_a_users_own_environment_plays_with_its_own_messages(start):
    env = start(environments=(COUNTER,))
    step = env.step(env.reset(seed=1), "<think>9</think>40")
    step = env.step(step, Int64Value(value=60))
    assert (step.text, step.reward, step.turn, step.done) == ("total 100", 60, 2, True)
    assert get_detail(step, Int64Value).value == 100
    state = env.get_state(step.episode_id)
    assert (state.environment, state.rewards, get_detail(state, Int64Value).value) == (
        "counter",
        [40, 60],
        100,
    )


def test_a_step_that_raises_changes_nothing(start):
    env = start(environments=(COUNTER,))
    first = env.reset()
    with env.session() as session:
        for failing in (lambda: env.step(first, "many"), lambda: session.step(first, "many").result()):
            with status("INTERNAL", "ValueError in the service"):
                failing()
        with status("INVALID_ARGUMENT", "has a `kernel` action"):
            env.step(first, KernelAction())
        assert session.step(first, "1").result().text == "total 1"


def test_paths_go_to_the_environment_that_claims_them_and_max_turns_to_the_main_one(start, relu_tasks):
    tasks = (Path("sheep.count"), *relu_tasks)
    env = start(WatchedEvaluator(), environments=("Kernel", COUNTER), tasks=tasks, max_turns=2)
    assert [task.id for task in env.list_tasks()] == [RELU]
    assert [task.id for task in env.list_tasks("counter")] == ["count/sheep"]
    assert (env.reset(RELU).max_turns, env.reset("count/sheep", environment="COUNTER").max_turns) == (2, 10)


def test_without_an_evaluator_the_other_environments_are_served(start):
    env = start()
    assert env.reset(environment="countdown").text
    with status("INVALID_ARGUMENT", "unknown environment 'kernel'"):
        env.reset(environment="kernel")


def test_a_listing_comes_in_pages(start, monkeypatch):
    monkeypatch.setattr("kernel_env.env_client._PAGE_SIZE", 0)
    env = start(environments=(COUNTER,))
    assert len(env._stub.ListTasks(ListTasksRequest()).tasks) == 1000
    assert [task.id for task in env.list_tasks()] == [f"count/{number}" for number in range(2500)]
    assert len(env.list_tasks(difficulty="even")) == 1250
    for bad in ({"page_token": "x"}, {"page_token": "-1"}, {"page_token": "9" * 5000}, {"split": 7}):
        with status("INVALID_ARGUMENT"):
            env._call(env._stub.ListTasks, ListTasksRequest(**bad))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"environments": ("chess",)}, "unknown environment 'chess': use kernel, "),
        ({"environments": ("math:pi",)}, "not a subclass of Environment"),
        ({"environments": ("env_service.environment:Environment",)}, "does not set `name`"),
        ({"environments": ("sql",), "tasks": (Path("no/such"),)}, "no such file or folder"),
        ({"rubric": "fast"}, "unknown rubric 'fast'"),
        ({"tasks": (Path("no/such/folder"),)}, "no such file or folder"),
        ({"event_log": Path()}, "can't open the event log"),
    ],
)
def test_bad_options_stop_the_start_with_their_cause(start, options, words):
    with pytest.raises(SetupError, match=words):
        start(WatchedEvaluator(), **options)


def test_the_kernel_environment_needs_an_evaluator(start):
    with pytest.raises(SetupError, match="needs an evaluator"):
        start(environments=("kernel",))


@pytest.mark.parametrize("name", ["max_turns", "max_open_episodes", "max_calls", "idle_s", "keep_days"])
def test_a_limit_of_zero_is_refused(name):
    with pytest.raises(SetupError, match=name):
        EnvOptions(**{name: 0})


def test_the_service_and_its_client_import_no_torch():
    modules = "sys, env_service.server, env_service.kernel.environment, kernel_env.env_client"
    check = f"import {modules}; sys.exit('torch' in sys.modules or 'triton' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
