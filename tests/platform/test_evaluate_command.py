import json
import os
import pty
import random
import subprocess

import pytest
from typer.testing import CliRunner

from kernel_env_cli.evaluate import verdict_requests
from kernel_env_cli.evaluate.submissions import MAX_LINE_BYTES, read_batch
from kernel_env_cli.main import app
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
    for name in ("good", "slow", "wrong", "task"):
        (tmp_path / f"{name}.py").write_text(f"# {name}\n")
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
    bad = ["{", "[]", '{"task": 1}', line("nope"), line(candidate="gone.py"), line(candidate="broken task\n")]
    bad += [line(candidate="\ud800\nx"), line("\0", "\0"), "[" * 100_000]
    bad += [line(candidate="~\0"), line(candidate="#\n" * MAX_LINE_BYTES)]
    code, rows = judge(folder / "batch.jsonl", [*bad, line()])
    assert code == 2
    assert [(row["stage"], row["correct"]) for row in rows] == [(None, None)] * len(bad) + [("timed", True)]
    assert "the task raised" in rows[5]["error"]
    assert "bytes long" in rows[-2]["error"]
    assert rows[-1]["line"] == len(bad) + 1


def test_a_fault_is_retried_and_a_lasting_one_is_never_a_verdict(folder, monkeypatch):
    assert judge(folder / "batch.jsonl", [line(candidate="flaky")])[0] == 0
    monkeypatch.setattr(verdict_requests, "_PATIENCE_S", 0.1)
    code, rows = judge(folder / "batch.jsonl", [line(candidate="down"), line()])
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
