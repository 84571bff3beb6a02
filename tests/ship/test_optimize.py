"""`kernel-env optimize`, with a scripted endpoint and the mock evaluator."""

import json
import time

import pytest

from tests.env.support import TASK, reply
from trainer.episode_log import read_run


@pytest.fixture
def optimize(cli, endpoint, out, tmp_path):
    """Runs the command, with these rules for the mock evaluator."""
    (tmp_path / "my relu.py").write_text("\ufeff" + TASK, newline="\r\n")

    def run(*flags, rules=(), status=0):
        (script := tmp_path / "script.jsonl").write_text("\n".join(map(json.dumps, rules)))
        usual = [
            "--evaluator",
            "mock",
            "--mock-script",
            script,
            "--base-url",
            endpoint.url,
            "--model",
            "fake",
        ]
        return cli("optimize", tmp_path / "my relu.py", *usual, "--out", out, *flags, status=status)

    return run


def script(endpoint, *notes):
    endpoint.answer = lambda request: reply(f"<{notes[request.number - 1]}>")


def shown(request):
    """The notes of the kernels in a request's prompt."""
    return [line[3:-1] for line in request.prompt.splitlines() if line.startswith("# <")]


def result(out):
    return json.loads((out / "result.json").read_text())


def test_attempts_go_on_from_the_best_and_a_lucky_kernel_does_not_win(optimize, endpoint, out, tmp_path):
    steady = [{"contains": "<steady>", "speedup": 3}, {"contains": "<slow>", "speedup": 1.5}]
    rules = [
        {"contains": "<broken>", "stage": "compile", "feedback": "no such name"},
        {"contains": "<flaky>", "speedup": 9, "times": 2},
        {"contains": "<flaky>", "stage": "correctness"},
        {"contains": "<lucky>", "speedup": 5, "times": 1},
        {"contains": "<lucky>", "speedup": 2},
        {"contains": "<steady>", "speedup": 3, "times": 4},
        # Its fifth verdict is the one against torch.compile.
        {"contains": "<steady>", "speedup": 1.25},
    ]
    script(endpoint, "broken", "steady", "broken", "lucky", "flaky", "slow", "slow")
    said = optimize("--lines", 1, "--turns", 5, rules=rules)
    assert list(map(shown, endpoint.requests)) == [
        [],
        ["broken"],
        ["steady"],
        ["steady", "broken"],
        ["lucky"],
    ]
    assert "no such name" in endpoint.requests[1].prompt
    assert "turn 4 of 5: timed, 5.00x. Best: 5.00x" in said and "now fails at correctness" in said
    assert "eager PyTorch: 3.00x" in said and "torch.compile: 1.25x" in said
    assert (out / "kernel_my_relu" / "kernel.py").read_text().strip().endswith("<steady>")
    assert (out / "kernel_my_relu" / "original.py").read_text() == TASK
    assert [episode.prompt for episode in read_run(out)] == [request.prompt for request in endpoint.requests]

    # It resumes where it was, and the flaky kernel gets no second chance.
    said = optimize("--lines", 1, "--turns", 7, rules=[*steady, {"contains": "<flaky>", "speedup": 9}])
    assert "Resuming after 5 turns" in said and shown(endpoint.requests[5])[0] == "lucky"
    assert (result(out)["turns"], result(out)["winner"]["speedup"], len(endpoint.requests)) == (7, 3, 7)

    (tmp_path / "my relu.py").write_text(TASK.replace("16", "32"))
    assert "task_sha was" in optimize("--turns", 9, status=2)


def test_lines_run_at_once_until_the_time_is_up(optimize, endpoint, out):
    def answer(request):
        # Each of the first three waits for the others, and later ones never come in time.
        while len(endpoint.requests) < 3:
            time.sleep(0.005)
        return reply("<slow>") if request.number <= 3 else time.sleep(30)

    endpoint.answer = answer
    optimize("--lines", 3, "--turns", 3, rules=[{"speedup": 2}])
    said = optimize("--minutes", 0.01, rules=[{"speedup": 0.5}], status=1)
    assert result(out)["turns"] == 3 and "0.50x, so keep the original" in said


def test_a_fault_uses_no_turn_and_nothing_wrong_is_exported(optimize, endpoint, out):
    endpoint.answer = lambda request: (400, {"error": "no"}) if request.number == 1 else reply()
    said = optimize("--lines", 1, "--turns", 2, rules=[{"stage": "correctness"}], status=1)
    assert "not judged: the endpoint answered 400" in said and "No correct kernel" in said
    assert (result(out)["turns"], result(out)["winner"]) == (1, None) and not list(out.glob("kernel_*"))


def test_a_missing_task_is_named(cli, endpoint, out):
    flags = ["--base-url", endpoint.url, "--model", "fake", "--out", out]
    assert "nowhere.py: no such task file" in cli("optimize", "nowhere.py", *flags, status=2)
    assert not out.exists()
