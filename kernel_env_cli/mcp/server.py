"""The tools of `kernel-env mcp`. Needs the `mcp` extra.

An agent's code is only ever sent to the evaluator, which runs it in its sandbox. A module that an agent
brings is not one of the operator's tasks, so its Python never runs on the GPU either.
"""

import functools
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Annotated, Literal

import mcp.server
from pydantic import Field

from env_service.kernel_tasks.catalog import Catalog
from kernel_env.backends import judged_by
from kernel_env.errors import SetupError, StatusError
from kernel_env.service_options import ServiceOptions
from kernel_env.task_choice import TaskChoice, level_difficulty
from kernel_env.task_text import shown_modules, shown_source
from kernel_env.v1.evaluator_pb2 import DescribeTaskRequest, EvaluateRequest
from kernel_env.v1.task_pb2 import KernelTask
from kernel_env.v1.verdict_pb2 import POLICY_ANY, POLICY_LIBRARY, POLICY_STRICT
from kernel_env.verdicts import precision_name
from kernel_env_cli.evaluate.flaws import timing_note
from kernel_env_cli.evaluators import request_template
from kernel_env_cli.failures import describe
from kernel_env_cli.mcp.connection import LazyConnection
from kernel_env_cli.mcp.files import modules_beside, read_python_file
from kernel_env_cli.mcp.results import Evaluation, Task, TaskList, Tensor, Workload
from kernel_env_cli.tasks import listing

# Version 2 of the SDK renamed its server. Version 1 is served too, since OpenEnv holds the SDK to it.
_SDK, _CLASS = ("mcpserver", "MCPServer") if hasattr(mcp.server, "MCPServer") else ("fastmcp", "FastMCP")
_Server = getattr(mcp.server, _CLASS)
_ToolError = import_module(f"mcp.server.{_SDK}.exceptions").ToolError

_INSTRUCTIONS = (
    "Judges Triton kernels against PyTorch modules. A task is Python that defines the nn.Module `Model`, "
    "`get_inputs()` and `get_init_inputs()`, the last two giving lists of arguments. A kernel is Python that "
    "defines `ModelNew`, with Model's arguments and parameter names, whose forward launches @triton.jit "
    "kernels. It must be one file that imports only installed packages. forward can't read tensors' values "
    "on the host, except those of small integer inputs. "
    "Call `evaluate`, read its feedback, and improve the kernel. "
)
_RULES = {
    POLICY_STRICT: "Triton must do all the arithmetic: torch may only allocate, view, copy and cast.",
    POLICY_LIBRARY: "torch may do convolutions, matmuls and attention, if Triton does the other arithmetic.",
    POLICY_ANY: "torch may do any part of the work.",
}
_BACKWARD = (
    "The kernel also needs a backward pass, in a torch.autograd.Function, under the same rules. The "
    "gradients of float inputs and parameters are checked, and forward plus backward is timed."
)
_MAX_PAGE = 1000


class Tools:
    """Each public method is a tool, and the agent reads its docstring."""

    def __init__(self, catalog: Catalog, connection: LazyConnection, template: EvaluateRequest) -> None:
        self._catalog = catalog
        self._connection = connection
        self._template = template

    async def list_tasks(
        self,
        match: Annotated[str, Field(description="Only ids that contain this, in any letter case.")] = "",
        level: int | None = None,
        split: Literal["train", "eval"] | None = None,
        offset: Annotated[int, Field(ge=0)] = 0,
        limit: Annotated[int, Field(ge=1, le=_MAX_PAGE)] = 100,
    ) -> TaskList:
        """List the ids of the tasks that this server has loaded."""
        choice = TaskChoice(difficulty=level_difficulty(level), split=split, match=match)
        entries = listing.choose(self._catalog, (), choice)
        return TaskList(ids=[entry.id for entry in entries[offset : offset + limit]], total=len(entries))

    async def show_task(self, task_id: str) -> Task:
        """Show a task's PyTorch source, the shapes of its tensors, and the GPU that judges it."""
        task = self._catalog.task(task_id.strip())
        evaluator = (await self._connection.get()).evaluator
        request = DescribeTaskRequest(task=task, skip_audit=True)
        request.task.MergeFrom(self._template.task)
        found = await evaluator.describe_task(request)
        return Task(
            id=task.id,
            source=shown_source(task.source),
            modules=shown_modules(task),
            inputs=[*map(Tensor.of, found.inputs)],
            weights=[*map(Tensor.of, found.weights)],
            outputs=[*map(Tensor.of, found.outputs)],
            workloads=[Workload.of(workload) for workload in found.workloads if not workload.hidden],
            hidden_workloads=sum(workload.hidden for workload in found.workloads),
            gradients=list(found.gradients),
            readable_inputs=list(found.readable_inputs),
            varies_floats=found.varies_floats,
            why_not_runnable=None if found.runnable else found.reason,
            judged_by=judged_by(await evaluator.capabilities()),
        )

    async def evaluate(
        self,
        kernel_source: Annotated[str, Field(description="Python that defines ModelNew.")] = "",
        kernel_path: Annotated[str, Field(description="A .py file that defines ModelNew.")] = "",
        task_id: Annotated[str, Field(description="An id from list_tasks.")] = "",
        task_source: Annotated[
            str, Field(description="Python that defines Model, get_inputs and get_init_inputs.")
        ] = "",
        task_path: Annotated[str, Field(description="A .py file that defines those three.")] = "",
        compile_only: Annotated[bool, Field(description="Stop once the kernels compile.")] = False,
    ) -> Evaluation:
        """Compile a Triton kernel, check it against a PyTorch module, and time it.

        Give one of kernel_source and kernel_path, and one of task_id, task_source and task_path.
        A wrong kernel is a result with feedback. An error means that nothing was judged.
        """
        _require_one(kernel_source=kernel_source, kernel_path=kernel_path)
        _require_one(task_id=task_id, task_source=task_source, task_path=task_path)
        if task_id:
            task = self._catalog.task(task_id.strip())
        else:
            source = task_source or read_python_file(task_path)
            modules = {} if task_source else modules_beside(task_path, source)
            task = KernelTask(id="<yours>", source=source, modules=modules)
        code = kernel_source or read_python_file(kernel_path)
        request = EvaluateRequest(task=task, code=code, compile_only=compile_only)
        request.MergeFrom(self._template)
        connection = await self._connection.get()
        # Asked first, since it fails at once if the evaluator's address or the token is wrong.
        judge = judged_by(await connection.evaluator.capabilities())
        answer = await connection.verdicts.answer(request)
        if isinstance(answer.result, str):
            raise ValueError(answer.result)
        return Evaluation.of(answer.result, timing_note(answer.findings), judge)


async def serve(services: ServiceOptions) -> None:
    """Serves until the agent closes standard input."""
    template = request_template(services)
    server = _Server("kernel-env", instructions=_instructions(template), log_level="WARNING")
    connection = LazyConnection(services)
    tools = Tools(listing.load(services.task_paths), connection, template)
    for tool in (tools.list_tasks, tools.show_task, tools.evaluate):
        server.add_tool(_with_causes(tool))
    try:
        await server.run_stdio_async()
    finally:
        await connection.close()


def _instructions(template: EvaluateRequest) -> str:
    rules = [_RULES[template.policy]]
    if precision := precision_name(template.task.precision):
        rules.append(f"Float inputs, parameters and buffers are cast to {precision}.")
    if template.task.backward:
        rules.append(_BACKWARD)
    return _INSTRUCTIONS + " ".join(rules)


def _require_one(**given: str) -> None:
    if sum(map(bool, given.values())) != 1:
        raise ValueError(f"give exactly one of {', '.join(given)}")


def _with_causes(tool: Callable[..., Awaitable[object]]) -> Callable[..., Awaitable[object]]:
    """The SDK tells the agent why a call failed only if the error is its own `ToolError`."""

    @functools.wraps(tool)
    async def call(**arguments: object) -> object:
        try:
            return await tool(**arguments)
        except (SetupError, StatusError, ValueError) as error:
            raise _ToolError(describe(error)) from error

    return call
