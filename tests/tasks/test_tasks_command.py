import asyncio
import json
from collections import Counter

import pytest
from grpc import StatusCode
from typer.testing import CliRunner

from env_service.kernel_tasks.catalog import load_catalog, starter_solution
from evaluator_service.mock import MockEvaluator
from evaluator_service.server import serve_evaluator
from kernel_env.errors import StatusError
from kernel_env.server.serving import ServerOptions
from kernel_env.v1.task_pb2 import FLAW_CONSTANT_OUTPUT, Finding, TaskAudit, TaskDescription, TensorSpec
from kernel_env_cli.main import app


def tasks(*arguments):
    return CliRunner().invoke(app, ["tasks", *map(str, arguments)])


def rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_the_starter_tasks_are_listed_by_default():
    lines = [line.split() for line in tasks().stdout.splitlines()]
    assert ["starter/relu", "1", "train"] in lines
    assert len(lines) == 1 + len(load_catalog())


def test_another_environments_tasks_are_listed_by_difficulty():
    lines = [
        line.split() for line in tasks("--environment", "sql", "--match", "roastery/01").stdout.splitlines()
    ]
    assert lines == [["id", "difficulty", "split"], ["roastery/01", "easy", "train"]]
    listed = rows(tasks("--environment", "countdown", "--json", "--split", "eval", "--sample", 3))
    assert [(row["split"], "=" in row["id"]) for row in listed] == [("eval", True)] * 3


def test_filters_combine():
    listed = rows(tasks("--json", "--level", 1, "--level", 2, "--match", "SOFTMAX", "--split", "Eval"))
    assert [(row["id"], row["level"], row["split"]) for row in listed] == [("starter/softmax", 1, "eval")]


def test_levels_and_difficulties_add_up():
    assert {row["level"] for row in rows(tasks("--json", "--level", 3, "--difficulty", "Level1"))} == {1, 3}
    listed = rows(tasks("--environment", "sql", "--json", "--difficulty", "easy", "--difficulty", "hard"))
    assert Counter(row["difficulty"] for row in listed) == {"easy": 24, "hard": 24}


def test_a_sample_depends_only_on_its_seed():
    first, again, other = (rows(tasks("--json", "--sample", 5, "--seed", seed)) for seed in (1, 1, 2))
    assert len(first) == 5 and first == again != other


def test_listed_sources_load_again_as_the_same_tasks(write):
    copy = load_catalog([write("copy.jsonl", tasks("--source").stdout)])
    assert [(e.id, e.level, e.source) for e in copy] == [(e.id, e.level, e.source) for e in load_catalog()]


def test_show_prints_the_source_or_the_solution():
    assert tasks("show", "starter/relu").stdout == load_catalog().task("starter/relu").source
    assert tasks("show", "starter/relu", "--solution").stdout == starter_solution("starter/relu")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", "relu"], "did you mean starter/relu"),
        (["audit", "relu"], "did you mean starter/relu"),
        (["--environment", "sql", "--source"], "doesn't go with --environment"),
        (["--level", 1, "--level", 9], "'level9'; the difficulties are level1, level2, level3"),
        (["--match", "nothing"], "leave none"),
        (["--split", "test"], "train or eval"),
        (["--level", 1, "audit"], "put options after"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, cause):
    result = tasks(*arguments)
    assert result.exit_code == 2 and cause in result.stderr


def test_generated_tasks_load_by_level_and_are_never_overwritten(tmp_path):
    assert tasks("generate", "--out", tmp_path / "new", "--count", 7).exit_code == 0
    again = tasks("generate", "--out", tmp_path / "new", "--seed", 1)
    assert again.exit_code == 2 and "not empty" in again.stderr
    assert Counter(entry.level for entry in load_catalog([tmp_path / "new"])) == {1: 3, 2: 2, 3: 2}


def test_solutions_are_a_batch_that_evaluate_takes_and_are_never_overwritten(tmp_path):
    batch = tmp_path / "batches" / "solutions.jsonl"
    assert tasks("generate", "--out", tmp_path / "new", "--count", 7, "--solutions", batch).exit_code == 0
    judged = rows(CliRunner().invoke(app, ["evaluate", "--evaluator=mock", "--json", f"--batch={batch}"]))
    assert [row["correct"] for row in judged] == [True] * 7
    assert {row["task"] for row in judged} == {
        f"../new/{id}.py" for id in load_catalog([tmp_path / "new"]).ids
    }

    written = batch.read_bytes()
    for solutions, cause in (batch, "exists"), (tmp_path / "other" / "inside.jsonl", "outside"):
        refused = tasks("generate", "--out", tmp_path / "other", "--solutions", solutions)
        assert refused.exit_code == 2 and cause in refused.stderr
    assert batch.read_bytes() == written and not (tmp_path / "other").exists()


class AnswersByName(MockEvaluator):
    def __init__(self):
        super().__init__()
        self.calls = Counter()
        self.second_arrived = asyncio.Event()

    async def describe_task(self, request):
        name = request.task.id.partition("/")[2]
        self.calls[name] += 1
        if name == "first":
            await self.second_arrived.wait()
        elif name == "second":
            self.second_arrived.set()
        elif name == "raises":
            raise StatusError(StatusCode.FAILED_PRECONDITION, "[bold]NameError\x1b[2J")
        elif name == "unlucky" and self.calls[name] == 1:
            raise StatusError(StatusCode.UNAVAILABLE, "a runner died")
        elif name == "cursed":
            raise StatusError(StatusCode.INTERNAL, "a bug")
        elif name == "huge":
            return TaskDescription(reason="too large")
        findings = [Finding(flaw=FLAW_CONSTANT_OUTPUT, detail="always 0")] * (name == "zero")
        return TaskDescription(
            runnable=True,
            inputs=[TensorSpec(name="input 0", dtype="float32", shape=[5])],
            audit=None if request.skip_audit else TaskAudit(findings=findings, reference_ms=0.25),
        )


@pytest.fixture
def audit(tmp_path, write):
    async def run(*arguments):
        async with serve_evaluator(AnswersByName(), ServerOptions(drain_s=0)) as address:
            return await asyncio.to_thread(
                tasks, "audit", "--evaluator", address, "--tasks", tmp_path, *arguments
            )

    for name in ("first", "second", "raises", "unlucky", "huge", "zero"):
        write(f"level1/{name}.py")
    write("level1/empty.py", "")
    write("level2/cursed.py")
    return lambda *arguments: asyncio.run(run(*arguments))


def test_an_audit_asks_about_many_tasks_at_once_and_gives_a_line_for_each(audit):
    result = audit("--json", "--level", 1)
    by_name = {row["id"].removeprefix("level1/"): row for row in rows(result)}
    assert {name: row["status"] for name, row in by_name.items()} == {
        "first": "fit",
        "second": "fit",
        "unlucky": "fit",
        "zero": "flawed",
        "huge": "not_runnable",
        "raises": "broken",
        "empty": "broken",
    }
    zero = by_name["zero"]
    assert zero["findings"] == [{"flaw": "constant_output", "detail": "always 0"}]
    assert (zero["reference_ms"], zero["native_ms"], zero["inputs"][0]["shape"]) == (0.25, None, [5])
    assert result.exit_code == 1


def test_the_table_shows_only_findings_and_keeps_messages_as_text(audit):
    table = audit("level1/zero", "level1/raises", "level1/second").stdout
    assert "constant output" in table and "[bold]NameError" in table and "3 audited" in table
    assert "\x1b[2J" not in table and "level1/second" not in table


def test_the_evaluators_own_failure_is_not_held_against_the_task(audit):
    result = audit("--json", "level2/cursed", "level1/second")
    assert sorted(row["status"] for row in rows(result)) == ["failed", "fit"]
    assert result.exit_code == 2


def test_a_task_that_was_only_recorded_is_not_called_fit(audit):
    result = audit("--json", "--record-only", "level1/zero")
    assert ([row["status"] for row in rows(result)], result.exit_code) == (["recorded"], 0)
