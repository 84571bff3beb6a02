import json
import os
import pty
import random
import subprocess

import pytest
from grpc import StatusCode
from typer.testing import CliRunner

from evaluator_service.mock import MockEvaluator
from kernel_env.batches import MAX_LINE_BYTES, read_batch
from kernel_env.errors import StatusError
from kernel_env.v1.task_pb2 import PRECISION_FP16, Finding, TaskAudit, TaskDescription
from kernel_env_cli.evaluate import verdict_requests
from kernel_env_cli.main import app
from tests.env.support import TASK
from tests.platform.helpers import COMMAND

SCRIPT = [
    {"contains": "slow", "delay_s": 0.3, "speedup": 2},
    {"contains": "wrong", "stage": "correctness", "feedback": "it says \x1b[2J[bold]"},
    {"contains": "flaky", "status": "UNAVAILABLE", "times": 2},
    {"contains": "down", "status": "UNAVAILABLE"},
    {"contains": "broken task", "status": "FAILED_PRECONDITION", "feedback": "the task raised"},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "script.jsonl").write_text("\n".join(map(json.dumps, SCRIPT)))
    for name in ("good", "slow", "wrong"):
        (tmp_path / f"{name}.py").write_text(f"# {name}\n")
    (tmp_path / "task.py").write_text("class Model: ...\n")
    return tmp_path


def evaluate(*arguments, **options):
    return CliRunner().invoke(
        app, ["evaluate", "--evaluator=mock", "--mock-script=script.jsonl", *arguments], **options
    )


def line(task="starter/relu", candidate="good.py"):
    return json.dumps({"task": task, "candidate": candidate})


def judge(path, lines):
    path.write_text("\n".join(lines))
    result = evaluate("--batch", str(path), "--json")
    return result.exit_code, [json.loads(row) for row in result.stdout.splitlines()]


@pytest.mark.parametrize("task", ["starter/relu", "starter/relu.py", "task.py"])
def test_a_task_is_an_id_or_a_file(task):
    result = evaluate(task, "slow.py", "--json", "--policy", "ANY")
    verdict = json.loads(result.stdout)
    assert (result.exit_code, verdict["stage"], verdict["correct"], verdict["speedup"]) == (
        0,
        "timed",
        True,
        2,
    )
    assert verdict["feedback"].startswith("stage=timed")


def test_precision_and_backward_reach_the_evaluator_and_each_workload_is_shown(folder, monkeypatch):
    asked = []
    for name in ("evaluate", "describe_task"):
        method = getattr(MockEvaluator, name)
        monkeypatch.setattr(
            MockEvaluator, name, lambda *args, m=method: asked.append(args[1].task) or m(*args)
        )
    (folder / "task.py").write_text(f"{TASK}WORKLOADS = [{{'n': 7}}]\nHIDDEN_WORKLOADS = [{{'n': 9}}]\n")
    (folder / "batch.jsonl").write_text(line("task.py"))
    flags = ("--precision", "FP16", "--backward")
    workloads = json.loads(evaluate("task.py", "good.py", "--json", *flags).stdout)["workloads"]
    assert [(each["name"], each["stage"]) for each in workloads] == [("n=7", "timed"), ("", "timed")]
    assert "Workloads: 1.00x, 1.00x (hidden)" in evaluate("--batch", "batch.jsonl", *flags).stdout
    assert [(task.precision, task.backward) for task in asked] == [(PRECISION_FP16, True)] * 4
    assert "use fp32, bf16, fp16" in evaluate("task.py", "good.py", "--precision", "half").stderr


def test_a_failed_candidate_exits_with_1_and_its_text_cannot_steer_the_terminal():
    result = evaluate("starter/relu", "wrong.py")
    assert (result.exit_code, result.stdout) == (1, "stage=correctness\nit says \\x1b[2J[bold]\n")


def test_compile_only_passes_without_a_speedup():
    result = evaluate("starter/relu", "good.py", "--compile-only", "--json")
    assert (result.exit_code, json.loads(result.stdout)["stage"]) == (0, "compiled")
    assert "speedup" not in json.loads(result.stdout)


@pytest.mark.parametrize(
    ("content", "words"), [("", "no code"), ("#" * 300_000, "262,144 bytes")], ids=["empty", "huge"]
)
def test_empty_or_oversized_code_gets_a_verdict(folder, content, words):
    (folder / "odd.py").write_text(content)
    result = evaluate("starter/relu", "odd.py")
    assert (result.exit_code, result.stdout.split()[0]) == (1, "stage=format")
    assert words in result.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("starter/rleu good.py", "NOT_FOUND"),
        ("missing.py good.py", "missing.py: no such task file"),
        ("starter/relu missing.py", "missing.py: No such file"),
        ("starter/relu .", "Is a directory"),
        ("starter/relu binary.py", "not UTF-8"),
        ("binary.py good.py", "is broken"),
        ("starter/relu good.py --policy lax", "strict, library, any"),
        ("starter/relu good.py --evaluator localhost:1", "mock"),
        ("--batch missing.jsonl", "missing.jsonl: No such file"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(folder, arguments, words):
    (folder / "binary.py").write_bytes(b"\xff\xfe\x00")
    result = evaluate(*arguments.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr


def test_a_batch_keeps_its_order_and_failed_candidates_are_no_error(folder):
    code, rows = judge(
        folder / "batch.jsonl", [line(candidate=name) for name in ("slow.py", "wrong.py", "good.py")]
    )
    assert code == 0
    assert [(row["line"], row["stage"], row.get("speedup")) for row in rows] == [
        (1, "timed", 2),
        (2, "correctness", None),
        (3, "timed", 1),
    ]


def test_a_bad_line_gets_an_error_and_loses_no_other(folder):
    bad = ["{", "[]", '{"task": 1}', line("nope"), line(candidate="gone.py"), line(candidate="# broken task")]
    bad += [line(candidate="\ud800\nx"), line("\0", "\0"), "[" * 100_000]
    bad += [line(candidate="~\0"), line(candidate="#\n" * MAX_LINE_BYTES)]
    code, rows = judge(folder / "batch.jsonl", [*bad, line()])
    assert code == 2
    assert [(row["stage"], row["correct"]) for row in rows] == [(None, None)] * len(bad) + [("timed", True)]
    assert "the task raised" in rows[5]["error"]
    assert "bytes long" in rows[-2]["error"]
    assert rows[-1]["line"] == len(bad) + 1


def test_a_fault_is_retried_and_a_lasting_one_is_never_a_verdict(folder, monkeypatch):
    assert judge(folder / "batch.jsonl", [line(candidate="# flaky")])[0] == 0
    monkeypatch.setattr(verdict_requests, "_PATIENCE_S", 0.1)
    code, rows = judge(folder / "batch.jsonl", [line(candidate="# down"), line()])
    assert (code, [row["stage"] for row in rows]) == (2, [None, "timed"])


def test_paths_start_beside_the_batch_then_in_the_working_folder_and_source_may_be_inline(folder):
    (folder / "sub").mkdir()
    (folder / "sub/good.py").write_text("wrong")
    lines = [line(), line("task.py", "slow.py"), line("class Model:\n  pass", "x = 1\n# wrong")]
    _, rows = judge(folder / "sub/batch.jsonl", lines)
    assert [row["stage"] for row in rows] == ["correctness", "timed", "correctness"]
    assert rows[2]["candidate"] == "<inline>"


def test_a_batch_saved_on_windows_gives_the_same_verdicts(folder):
    typed = '{"Task": " task.py", "Candidate": "wrong.py "}'
    (folder / "batch.jsonl").write_bytes(f"\ufeff\r\n{line()}\r\n\r\n{typed}\r\n".encode())
    result = evaluate("--batch", "batch.jsonl")
    assert [row.split()[:2] for row in result.stdout.splitlines()] == [["2", "timed"], ["4", "correctness"]]


def test_any_bytes_give_one_submission_for_each_line_that_is_not_blank(folder):
    rng = random.Random(0)
    lines = [bytearray(line().encode()) for _ in range(2000)]
    for damaged in lines:
        for _ in range(rng.randrange(3)):
            damaged[rng.randrange(len(damaged))] = rng.choice([byte for byte in range(256) if byte != 10])
    (folder / "batch.jsonl").write_bytes(b"\n".join(lines))
    submissions = read_batch(folder / "batch.jsonl")
    assert [one.line for one in submissions] == list(range(1, 2001))
    assert all(one.problem or one.candidate for one in submissions)


def test_a_terminal_gets_the_progress_bar_and_a_pipe_only_the_json():
    terminal, far_end = pty.openpty()
    result = subprocess.run(
        [*COMMAND, "evaluate", "--evaluator=mock", "--batch=-", "--json"],
        input=f"{line()}\n{line()}",
        stdout=subprocess.PIPE,
        stderr=far_end,
        text=True,
        env=os.environ | {"TERM": "xterm"},
    )
    assert [json.loads(row)["line"] for row in result.stdout.splitlines()] == [1, 2]
    os.close(far_end)
    with os.fdopen(terminal, "rb", buffering=0) as screen:
        assert b"Judging" in screen.read(4096)


@pytest.fixture
def audits(monkeypatch, folder):
    """Has the mock find the flaws that a task's source names. Gives the requests for audits."""
    requests = []

    async def describe_task(self, request):
        requests.append(request)
        if "UNAVAILABLE" in request.task.source:
            raise StatusError(StatusCode.UNAVAILABLE, "no audit")
        flaws = [word for word in request.task.source.split() if word.startswith("FLAW_")]
        findings = [Finding(flaw=flaw, detail="the evidence") for flaw in flaws]
        return TaskDescription(runnable=True, audit=TaskAudit(findings=findings))

    monkeypatch.setattr(MockEvaluator, "describe_task", describe_task)
    return requests


@pytest.mark.parametrize("flaw", ["constant_output", "random_output", "input_blind", "unstable"])
@pytest.mark.parametrize("candidate", ["good.py", "wrong.py"])
def test_a_task_that_cannot_tell_right_from_wrong_gives_no_verdict(folder, audits, flaw, candidate):
    (folder / "task.py").write_text(f"class Model: ...  # FLAW_TOO_SHORT FLAW_{flaw.upper()}")
    result = evaluate("task.py", candidate)
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"can't be told apart ({flaw.replace('_', ' ')}: the evidence)" in result.stderr
    result = evaluate("task.py", candidate, "--json")
    row = json.loads(result.stdout)
    assert (result.exit_code, row["stage"], row["correct"]) == (2, None, None)
    assert {"flaw": flaw, "detail": "the evidence"} in row["task_findings"]


@pytest.mark.parametrize("flaw", ["too_short", "baseline_off"])
def test_a_flaw_of_timing_keeps_the_verdict_and_adds_a_note(folder, audits, flaw):
    (folder / "task.py").write_text(f"class Model: ...  # FLAW_{flaw.upper()}")
    note = f"a speedup on this task is not reliable ({flaw.replace('_', ' ')}: the evidence)"
    result = evaluate("task.py", "good.py")
    assert (result.exit_code, result.stdout.split()[0]) == (0, "stage=timed")
    assert result.stderr == f"Note: {note}.\nJudged by the mock (nothing is run).\n"
    code, (row,) = judge(folder / "batch.jsonl", [line("task.py")])
    assert (code, row["correct"], row["note"]) == (0, True, note)
    assert note in evaluate("--batch", "batch.jsonl").stdout


def test_a_batch_audits_each_task_once_and_goes_on_past_a_flawed_one(folder, audits):
    (folder / "task.py").write_text("class Model: ...  # FLAW_CONSTANT_OUTPUT")
    (folder / "batch.jsonl").write_text("\n".join([line("task.py"), line()] * 3))
    result = evaluate("--batch", "batch.jsonl", "--workers=1")
    assert [row.split()[1] for row in result.stdout.splitlines()] == ["error", "timed"] * 3
    assert result.exit_code == 2
    assert result.stderr.endswith("3 on a flawed task, 3 timed. Judged by the mock (nothing is run).\n")
    assert [request.skip_native_timing for request in audits] == [True, True]


@pytest.mark.parametrize("flag", ["--skip-audit", "--compile-only"])
def test_the_audit_can_be_skipped_and_compiling_needs_none(folder, audits, flag):
    (folder / "task.py").write_text("class Model: ...  # FLAW_CONSTANT_OUTPUT")
    assert (evaluate("task.py", "good.py", flag).exit_code, audits) == (0, [])


def test_a_task_that_could_not_be_audited_gives_no_verdict(folder, audits, monkeypatch):
    monkeypatch.setattr(verdict_requests, "_PATIENCE_S", 0.05)
    (folder / "task.py").write_text("class Model: ...  # UNAVAILABLE")
    code, (row,) = judge(folder / "batch.jsonl", [line("task.py")])
    assert (code, row["error"]) == (2, "UNAVAILABLE: no audit")
