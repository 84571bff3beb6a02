"""A reset may bring its own task."""

import pytest
from grpc import StatusCode

from env_service import open_episodes
from kernel_env.errors import StatusError
from kernel_env.v1.verdict_pb2 import BASELINE_COMPILE
from kernel_env.verdicts import MAX_CODE_BYTES
from tests.env.support import RELU, TASK, WatchedEvaluator, reply
from tests.support import status

OWN = TASK.replace("relu", "tanh")


def test_an_own_task_is_prompted_and_judged_also_after_a_restart(service, tmp_path):
    store = tmp_path / "episodes.sqlite"
    with service(WatchedEvaluator(), store=store) as env:
        first = env.reset(task_source=OWN, episode_id="mine")
        assert OWN.strip() in first.text and first.kernel.task_source == OWN
        assert env.reset(task_source=OWN, episode_id="mine") == first
        with status("ALREADY_EXISTS"):
            env.reset(task_source=TASK, episode_id="mine")
        assert [task.id for task in env.list_tasks()] == [RELU]
    with service(evaluator := WatchedEvaluator(), store=store) as env:
        assert env.step(first, reply()).correct
        assert not env.get_state("mine").kernel.own_task_source
    assert [(each.task.id, each.task.source) for each in evaluator.requests] == [(first.task_id, OWN)]


def test_its_id_follows_its_text_however_that_was_saved(start):
    env = start(WatchedEvaluator())
    with env.session() as session:
        clean = session.reset(task_source=OWN).result()
    saved = env.reset(task_source="\ufeff" + OWN.replace("\n", "\r\n"))
    assert (saved.task_id, saved.text) == (clean.task_id, clean.text)
    assert clean.task_id.startswith("own/") and env.reset(task_source=TASK).task_id != clean.task_id


@pytest.mark.parametrize(
    ("request_fields", "cause"),
    [
        ({"task_source": " \n"}, "is empty"),
        ({"task_source": "é" * MAX_CODE_BYTES}, "the limit is"),
        ({"task_source": OWN, "seed": 0}, "no seed"),
        ({"task_source": OWN, "only_if_drawable": True}, "only_if_drawable"),
        ({"task_source": OWN, "environment": "countdown"}, "takes no task_source"),
    ],
)
def test_an_unusable_source_is_refused_with_its_cause(start, request_fields, cause):
    with status("INVALID_ARGUMENT", cause):
        start(WatchedEvaluator(), environments=("kernel", "countdown")).reset(**request_fields)


def test_a_task_that_cannot_be_judged_is_refused_at_the_reset(start):
    env = start(evaluator := WatchedEvaluator())
    with status("FAILED_PRECONDITION", "torch.compile"):
        start(evaluator, baseline=BASELINE_COMPILE).reset(task_source=OWN)
    task_id = env.reset(task_source=OWN).task_id
    evaluator.descriptions[task_id] = StatusError(StatusCode.FAILED_PRECONDITION, "no Model")
    with status("FAILED_PRECONDITION", "no Model"):
        env.reset(task_source=OWN)


def test_episodes_with_large_sources_leave_memory_and_still_go_on(start, monkeypatch):
    monkeypatch.setattr(open_episodes, "MAX_STATE_BYTES", 2 * len(OWN))
    env = start(WatchedEvaluator(), max_open_episodes=2)
    firsts = [env.reset(task_source=OWN) for _ in range(4)]
    assert all(env.step(first, reply()).correct for first in firsts)
