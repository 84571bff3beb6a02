import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from kernel_env.errors import SetupError
from tests.env.support import TASK
from trainer.scoring.run import open_run
from trainer.scoring.settings import Settings


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_run_resumes_with_no_episode_lost_or_repeated(endpoint, cli, out, lines, stop, status):
    stalled, stopped = threading.Event(), threading.Event()

    def answer(request):
        if request.number == 4:
            stalled.set()
            stopped.wait(120)
        return "<answer>1</answer>"

    endpoint.answer = answer
    command = ["baseline", "--environment", "countdown", "--base-url", endpoint.url, "--model", "fake"]
    command += ["--out", str(out), "--episodes", "6", "--concurrency", "1"]
    with subprocess.Popen(
        [sys.executable, "-m", "kernel_env_cli", *command], cwd=Path(__file__).parents[2]
    ) as run:
        try:
            assert stalled.wait(120)
        finally:
            run.send_signal(stop)
        assert run.wait(120) == status
    stopped.set()
    before = lines()
    assert len(before) == 3
    with (out / "episodes.jsonl").open("a") as log:
        log.write('{"episode_id": "torn')

    assert "3 of 6 episodes have no score (3 not played)" in cli("report", out)
    assert "rubric was null" in cli(*command, "--rubric", "correctness", status=2)
    assert "kept: 3; left: 3" in cli(*command)
    assert lines()[:3] == before
    assert [episode["index"] for episode in lines()] == list(range(6))
    assert len(endpoint.requests) == 7


def test_a_finished_run_plays_nothing_and_can_be_extended(baseline, endpoint, lines):
    for episodes in (2, 2, 1, 3):
        baseline("--episodes", episodes)
    assert len(endpoint.requests) == len({episode["task_id"] for episode in lines()}) == 3


def test_episodes_with_errors_are_played_again_and_replaced(baseline, endpoint, lines):
    endpoint.answer = lambda request: (400, {}) if request.number == 2 else "fine"
    assert "errors again" in baseline("--episodes", 3, status=1)
    tasks = [episode["task_id"] for episode in lines()]
    baseline("--episodes", 3)
    assert [(episode["task_id"], episode["error"]) for episode in lines()] == [(task, None) for task in tasks]
    assert len(endpoint.requests) == 4


def test_a_task_that_always_fails_does_not_hold_up_the_rest_for_ever(baseline, endpoint, lines):
    endpoint.answer = lambda request: (500, {}) if request.prompt == endpoint.requests[0].prompt else "fine"
    for _ in range(2):
        baseline("--episodes", 12, "--samples", 6, "--concurrency", 1, "--retries", 0, status=2)
    assert [episode["index"] for episode in lines() if not episode["error"]] == list(range(6, 12))


@pytest.mark.parametrize(
    ("flags", "change"),
    [
        (("--model", "other"), 'model was "fake" and is now "other"'),
        (("--temperature", 0.5), "temperature was null and is now 0.5"),
        (("--max-turns", 2), "max_turns"),
        (("--samples", 2), "samples"),
        (("--environment", "sql"), "task_list"),
    ],
)
def test_other_settings_are_refused_and_the_run_is_left_as_it_was(baseline, out, flags, change):
    baseline("--episodes", 1)
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert change in baseline("--episodes", 2, *flags, status=2)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_service_that_now_has_another_judge_is_refused(baseline, out):
    flags = ("--environment", "kernel", "--task", "starter/relu", "--max-turns", 1)
    baseline(*flags, "--episodes", 1)
    baseline(*flags, "--episodes", 2)
    log = out / "episodes.jsonl"
    log.write_text(log.read_text().replace('"baseline": "eager"', '"baseline": "compile"'))
    assert "baseline compile, and would go on with" in baseline(*flags, "--episodes", 3, status=2)


@pytest.fixture
def with_own_services(cli, endpoint, out):
    usual = ["--base-url", endpoint.url, "--model", "fake", "--out", out, "--max-turns", 1]
    return lambda *flags, status=0: cli("baseline", *usual, *flags, status=status)


def test_an_edit_to_any_scored_kernel_task_is_refused(with_own_services, lines, tmp_path):
    source = TASK + "HIDDEN_WORKLOADS = [{'rows': 3}]\n"
    (tmp_path / "tasks" / "level1").mkdir(parents=True)
    for name in "abc":
        (tmp_path / "tasks" / "level1" / f"{name}.py").write_text(source)
    flags = ("--tasks", tmp_path / "tasks", "--evaluator", "mock", "--concurrency", 1)
    with_own_services(*flags, "--episodes", 2)
    before = lines()
    (tmp_path / "tasks" / f"{before[-1]['task_id']}.py").write_text(
        source.replace("torch.relu", "torch.tanh")
    )
    assert f"the prompt for {before[-1]['task_id']} is not" in with_own_services(*flags, status=2)
    (tmp_path / "tasks" / f"{before[-1]['task_id']}.py").write_text(source.replace("'rows': 3", "'rows': 5"))
    assert f"{before[-1]['task_id']} was edited" in with_own_services(*flags, status=2)
    assert lines() == before


def test_an_edit_that_no_sql_prompt_shows_is_refused(with_own_services, tmp_path):
    question = {"db_id": "shop", "question": "How many items?", "query": "SELECT count(*) FROM items"}
    (tmp_path / "questions.json").write_text(json.dumps([question]))
    (tmp_path / "shop.sql").write_text("CREATE TABLE items(x); INSERT INTO items VALUES (1);")
    flags = ("--environment", "sql", "--tasks", tmp_path / "questions.json")
    with_own_services(*flags)
    (tmp_path / "shop.sql").write_text("CREATE TABLE items(x); INSERT INTO items VALUES (1), (2);")
    assert "task_content was" in with_own_services(*flags, "--episodes", 2, status=2)


def test_a_run_whose_own_service_dies_stops_and_can_be_resumed(with_own_services, endpoint, lines):
    others = set(psutil.Process().children())

    def answer(request):
        if request.number == 3:
            [service] = set(psutil.Process().children()) - others
            service.kill()
        return "fine"

    endpoint.answer = answer
    flags = ("--environment", "countdown", "--episodes", 4, "--concurrency", 1)
    assert "services were killed by signal 9" in with_own_services(*flags, status=2)
    assert [episode["error"] for episode in lines()] == [None] * 2
    assert "kept: 2; left: 2" in with_own_services(*flags)


def test_a_run_that_scored_nothing_takes_corrected_settings(baseline, endpoint, lines):
    endpoint.answer = lambda request: "fine" if request.body["model"] == "fake" else (404, {})
    baseline("--episodes", 2, "--model", "fkae", status=2)
    baseline("--episodes", 2)
    assert [episode["error"] for episode in lines()] == [None, None]


def test_episodes_of_unknown_origin_are_not_added_to(baseline, out):
    baseline("--episodes", 1)
    (out / "run.json").unlink()
    assert "no run.json" in baseline("--episodes", 2, status=2)
    (out / "episodes.jsonl").rename(out / "rollouts-rank0.jsonl")
    assert "training run" in baseline("--episodes", 2, status=2)


def test_two_runs_cannot_write_to_one_folder(env, out):
    settings = Settings("fake", "countdown")
    with (
        open_run(env, settings, out),
        pytest.raises(SetupError, match="another"),
        open_run(env, settings, out),
    ):
        pass
