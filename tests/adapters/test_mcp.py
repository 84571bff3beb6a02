import asyncio
import json
import os
import sys
from importlib.util import find_spec
from unittest.mock import AsyncMock

import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from env_service.kernel_tasks.catalog import load_catalog, starter_solution
from kernel_env.service_options import ServiceOptions
from kernel_env.task_text import shown_source
from kernel_env.v1.task_pb2 import PRECISION_BF16
from kernel_env.verdicts import MAX_CODE_BYTES
from kernel_env_cli.evaluate.verdict_requests import VerdictRequests
from kernel_env_cli.evaluators import request_template
from kernel_env_cli.mcp.connection import Connection
from kernel_env_cli.mcp.files import read_python_file
from kernel_env_cli.mcp.server import Tools
from tests.env.support import TASK, WatchedEvaluator
from tests.support import ROOT

RELU = starter_solution("starter/relu")
RELU_TASK = load_catalog().task("starter/relu").source


class Agent:
    """Reads results by their names on the wire, which are the same in both versions of the SDK."""

    def __init__(self, session):
        self.session = session

    async def result(self, tool, **arguments):
        answer = (await self.session.call_tool(tool, arguments)).model_dump(by_alias=True)
        assert not answer["isError"], answer
        return answer["structuredContent"]

    async def error(self, tool, **arguments):
        answer = (await self.session.call_tool(tool, arguments)).model_dump(by_alias=True)
        assert answer["isError"], answer
        return answer["content"][0]["text"]


def play(scenario, folder, *flags):
    server = StdioServerParameters(
        command=sys.executable,
        args=["-P", "-m", "kernel_env_cli", "mcp", *flags],
        env={"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))},
        cwd=folder,
    )

    async def main():
        async with stdio_client(server, sys.__stderr__) as streams, ClientSession(*streams) as session:
            assert "ModelNew" in (await session.initialize()).instructions
            await scenario(Agent(session))

    asyncio.run(main())


def test_an_agent_lists_tasks_and_gets_typed_verdicts_and_clear_errors(tmp_path):
    rules = [
        {"contains": "# wrong", "stage": "correctness", "feedback": "off by one"},
        {"contains": "# fault", "status": "INTERNAL", "feedback": "the evaluator broke"},
        {"speedup": 2},
    ]
    (tmp_path / "script.jsonl").write_text("\n".join(map(json.dumps, rules)))
    (tmp_path / "wrong.py").write_text("# wrong")
    (tmp_path / "task.py").write_text(RELU_TASK)

    async def scenario(agent):
        tools = [tool.model_dump(by_alias=True) for tool in (await agent.session.list_tools()).tools]
        assert [tool["name"] for tool in tools if tool["outputSchema"]] == [
            "list_tasks",
            "show_task",
            "evaluate",
        ]
        page = await agent.result("list_tasks", match="RELU", level=2, offset=1, limit=1)
        assert page == {"ids": ["starter/linear_relu"], "total": 2}
        assert (await agent.result("show_task", task_id="starter/relu"))["source"] == shown_source(RELU_TASK)

        for task in ({"task_id": "starter/relu"}, {"task_source": RELU_TASK}, {"task_path": "task.py"}):
            verdict = await agent.result("evaluate", kernel_source=RELU, **task)
            assert (verdict["stage"], verdict["correct"], verdict["speedup"]) == ("timed", True, 2)
        relu = {"task_id": "starter/relu"}
        verdict = await agent.result("evaluate", kernel_path="wrong.py", **relu)
        assert (verdict["feedback"], verdict["speedup"]) == ("stage=correctness\noff by one", None)
        compiled = await agent.result("evaluate", kernel_source=RELU, compile_only=True, **relu)
        assert compiled["stage"] == "compiled"

        assert "the evaluator broke" in await agent.error("evaluate", kernel_source="# fault", **relu)
        assert "did you mean starter/relu" in await agent.error("show_task", task_id="starter/rleu")
        assert "exactly one of kernel_source" in await agent.error("evaluate", **relu)
        assert "exactly one of task_id" in await agent.error(
            "evaluate", kernel_source=RELU, task_path="t", **relu
        )
        assert "only .py files" in await agent.error("evaluate", kernel_path="script.jsonl", **relu)
        assert "no such file" in await agent.error(
            "evaluate", kernel_path="$(touch ran); touch ran.py", **relu
        )
        assert not list(tmp_path.glob("ran*"))

    play(scenario, tmp_path, "--evaluator=mock", "--mock-script=script.jsonl")


def test_an_agent_gets_each_workloads_result_and_no_hidden_size(tmp_path):
    (tmp_path / "t.py").write_text(f"{TASK}WORKLOADS = [{{'n': 7}}]\nHIDDEN_WORKLOADS = [{{'n': 9001}}]\n")
    evaluator, catalog = WatchedEvaluator(), load_catalog([tmp_path])
    connection = AsyncMock(**{"get.return_value": Connection(evaluator, VerdictRequests(evaluator, True))})
    tools = Tools(catalog, connection, request_template(ServiceOptions(precision="bf16", backward=True)))
    shown = asyncio.run(tools.show_task(catalog.ids[0]))
    assert ([each.name for each in shown.workloads], shown.hidden_workloads) == (["n=7"], 1)
    assert "9001" not in shown.model_dump_json()
    verdict = asyncio.run(tools.evaluate(kernel_source=RELU, task_id=catalog.ids[0]))
    assert [(each.name, each.stage, each.speedup) for each in verdict.workloads] == [
        ("n=7", "timed", 1),
        ("", "timed", 1),
    ]
    [sent] = evaluator.requests
    assert (sent.task.precision, sent.task.backward) == (PRECISION_BF16, True) and "9001" in sent.task.source


def test_an_evaluator_that_cannot_start_is_a_tool_error_and_is_tried_again(tmp_path):
    async def scenario(agent):
        assert (await agent.result("list_tasks"))["total"] > 30
        assert "script.jsonl" in await agent.error("show_task", task_id="starter/relu")
        (tmp_path / "script.jsonl").write_text("")
        assert "mock" in (await agent.result("show_task", task_id="starter/relu"))["judged_by"]

    play(scenario, tmp_path, "--evaluator=mock", "--mock-script=script.jsonl")


@pytest.mark.skipif(not find_spec("triton"), reason="needs the evaluator extra")
def test_an_agents_own_module_is_judged_for_real_and_only_in_the_sandbox(tmp_path):
    escape = f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"

    async def scenario(agent):
        verdict = await agent.result("evaluate", kernel_source=RELU, task_source=RELU_TASK)
        assert (verdict["stage"], verdict["correct"], verdict["speedup"]) == ("checked", True, None)
        assert "PermissionError" in await agent.error(
            "evaluate", kernel_source=RELU, task_source=escape + RELU_TASK
        )
        assert not (tmp_path / "ran").exists()

    play(scenario, tmp_path, "--gpus=none", "--workers=1", f"--cache-dir={tmp_path / 'cache'}")


def test_a_file_is_read_as_python_would_read_it(tmp_path):
    (path := tmp_path / "Kernel.PY").write_bytes("\ufeffx = 'é'\r\n".encode())
    assert read_python_file(f" {path}\n") == "x = 'é'\n"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.symlink_to(path.with_name("secret.txt")), "only .py files"),
        (lambda path: path.symlink_to(path), "(?i)loop|levels of symbolic links"),
        (os.mkfifo, "not a regular file"),
        (os.mkdir, "directory"),
        (lambda path: path.write_bytes(b"#" * (MAX_CODE_BYTES + 1)), "over 256 KiB"),
        (lambda path: path.write_text("x = 1", encoding="utf-16"), "UTF-16"),
        (lambda path: path.write_bytes(b"x = '\xff'"), "not UTF-8"),
    ],
)
def test_any_other_file_is_refused(tmp_path, make, cause):
    (tmp_path / "secret.txt").write_text("secret")
    make(tmp_path / "kernel.py")
    with pytest.raises(ValueError, match=cause):
        read_python_file(str(tmp_path / "kernel.py"))
