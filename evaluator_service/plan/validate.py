"""Checks that a plan is well formed and bounded, so that the runner can trust it."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from evaluator_service.plan import steps as flow
from evaluator_service.plan.dtypes import ELEMENT_BYTES, FLOAT_BYTES, MEMORY_FORMATS, PRECISIONS
from evaluator_service.plan.gradients import DIFFERENTIATED_WHOLE, forward_count
from evaluator_service.plan.operators import role_of
from evaluator_service.rejection import Rejected
from kernel_env.v1.plan_pb2 import (
    AddressTable,
    Choice,
    KernelSource,
    Launch,
    LaunchArgument,
    Operator,
    Plan,
    PlanStep,
    Value,
    View,
    Weight,
)
from kernel_env.v1.verdict_pb2 import STAGE_FORMAT, STAGE_RUNTIME
from kernel_env.verdicts import MAX_WORKLOADS

MAX_PLAN_BYTES = 32 << 20
MAX_STEPS = 100_000
# Arguments, tensors and buffer numbers in all. Each takes two bytes to send and microseconds to read.
MAX_ITEMS = 2_000_000
MAX_KERNELS = 512
# Configs that a runner may have to time, over all autotuned kernels and keys.
MAX_CONFIGS = 8192
MAX_WEIGHTS = 8192
MAX_OUTPUTS = 64
MAX_RANK = 16
MAX_NESTING = 8
MAX_NAME_CHARS = 200
MAX_BUFFER_BYTES = 1 << 40
MAX_GRID = (2**31 - 1, 65535, 65535)
# The options of Triton's that `KernelSource.options` may hold. None of them names a file or a program.
PLAIN_OPTIONS = frozenset(
    {"enable_reflect_ftz", "sched4reg", "clc", "min_shared_mem", "debug", "sanitize_overflow"}
)
_TOO_MANY_STEPS = f"it has over {MAX_STEPS:,} operators and launches"
_TOO_MANY_ITEMS = f"its operators and launches have over {MAX_ITEMS:,} arguments in all"


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Rejected(STAGE_FORMAT, f"The recorded plan is invalid: {problem}.")


def validate_task(plan: Plan) -> None:
    require(not plan.kernels, "a task can't launch Triton kernels")
    steps = flow.leaves([*flow.module_steps(plan), *plan.draw.steps])
    require(not any(step.HasField("address_table") for step in steps), "a task can't use addresses")
    checker = _Checker(plan)
    checker.check_module()
    checker.check_values(plan.init_arguments)
    checker = _Checker(plan)
    checker.check_steps(plan.draw.steps)
    checker.check_values(plan.arguments)
    require(list(flow.tensors_in(plan.arguments)) == list(plan.draw.outputs), "its inputs are inconsistent")
    _check_inputs(plan, plan)
    require(1 <= len(plan.workloads) <= MAX_WORKLOADS, "it has no workload, or too many")
    require(plan.precision in (0, *PRECISIONS), "its precision is unknown")
    seeded = plan.backward.seeded_outputs
    require(len(seeded) <= len(plan.draw.outputs), "its gradients are inconsistent")
    require(max(seeded, default=0) < len(plan.steady.outputs), "its gradients are inconsistent")
    _check_pins(plan)


def validate_candidate(plan: Plan, task: Plan) -> None:
    require(not (plan.HasField("draw") or plan.arguments or plan.init_arguments), "it brings its own inputs")
    require(plan.HasField("backward") == task.HasField("backward"), "its backward pass is not the task's")
    _Checker(plan).check_module()
    _check_inputs(plan, task)


def check_launches(plan: Plan, kernels: flow.Kernels) -> None:
    """Checks each launch against the parameters that the compiler found in its kernel."""
    for launch in flow.launches_in(flow.module_steps(plan)):
        kernel = kernels[launch.kernel]
        if not kernel.error:
            given = [argument.WhichOneof("kind") for argument in launch.arguments]
            fits = len(given) == len(kernel.parameter_types) and all(
                map(_fits, given, kernel.parameter_types)
            )
            require(fits, f"the arguments of {kernel.name} don't fit its parameters")


def validate_kernel(kernel: KernelSource) -> None:
    require(kernel.num_warps.bit_count() == 1 and kernel.num_warps <= 1024, "num_warps is not a power of 2")
    require(kernel.num_ctas in (1, 2, 4, 8), "num_ctas must be 1, 2, 4 or 8")
    require(kernel.num_stages <= 64, "num_stages is over 64")
    require(PLAIN_OPTIONS.issuperset(kernel.options) and not kernel.reverse_programs, "an option is unknown")


def _fits(argument_kind: str | None, parameter_type: str) -> bool:
    if parameter_type == "descriptor":
        return argument_kind == "tensor_descriptor"
    # Python passes a `data_ptr()` as a 64-bit integer.
    is_address = parameter_type == "i64" and argument_kind == "pointer"
    kinds = {"*": ("pointer",), "i": ("integer",)}.get(parameter_type[0], ("real", "element"))
    return is_address or argument_kind in kinds


def _check_pins(plan: Plan) -> None:
    inputs, steps, problem = plan.draw.outputs, plan.draw.steps, "its pinned values are inconsistent"
    require(len(set(plan.readable_inputs)) == len(plan.readable_inputs), problem)
    require(all(place < len(inputs) for place in plan.readable_inputs) and not plan.setup, problem)
    for pins in (plan.pins, plan.first_pins):
        require(all(place in plan.readable_inputs for place in pins.inputs), problem)
        require(all(place < len(steps) and steps[place].operator.results for place in pins.draws), problem)
        filled = [(inputs[place], data) for place, data in pins.inputs.items()]
        filled += [(steps[place].operator.results[0], data) for place, data in pins.draws.items()]
        require(all(plan.buffers[view.buffer].size_bytes == len(data) for view, data in filled), problem)
        require(all(view.buffer < len(plan.buffers) for view in flow.tensors_in(pins.arguments)), problem)


def _check_inputs(plan: Plan, task: Plan) -> None:
    def layout(owner: Plan, views: Sequence[View]) -> list[object]:
        order = {view.buffer: place for place, view in enumerate(views)}
        return [
            (order[v.buffer], owner.buffers[v.buffer].size_bytes, v.dtype, v.offset, v.shape, v.strides)
            for v in views
        ]

    for call in (plan.first, plan.steady):
        require(len(call.inputs) == len(task.draw.outputs), "it has other inputs than the task")
        require(layout(plan, call.inputs) == layout(task, task.draw.outputs), "its inputs are not the task's")


class _Checker:
    """Walks a plan in order, and knows which buffers exist so far."""

    def __init__(self, plan: Plan) -> None:
        require(len(plan.buffers) <= 4 * MAX_STEPS, "it has too many buffers")
        self._plan = plan
        self._step_count = self._item_count = self._config_count = 0
        self._group_sizes: dict[int, int] = {}
        # The steps whose backward pass may follow, by the buffer of their first result.
        self._differentiated: dict[int, Operator] = {}
        # By the buffer of some integers, the keys of those among them that read it.
        self._readers: dict[int, list[int]] = defaultdict(list)
        self._ever_made = {index for index, buffer in enumerate(plan.buffers) if buffer.HasField("data")}
        self._alive = set(self._ever_made)

    def check_module(self) -> None:
        plan = self._plan
        require(len(plan.kernels) <= MAX_KERNELS, f"it needs over {MAX_KERNELS} compilations")
        for buffer in plan.buffers:
            if buffer.size_bytes > MAX_BUFFER_BYTES:
                raise Rejected(STAGE_RUNTIME, f"Out of memory: one tensor takes {buffer.size_bytes:,} bytes.")
            require(not buffer.HasField("data") or len(buffer.data) == buffer.size_bytes, "a constant is cut")
        for kernel in plan.kernels:
            validate_kernel(kernel)
        self.check_steps(plan.init)
        self._check_weights(plan.weights)
        for call in (plan.first, plan.steady):
            self._count(items=len(call.inputs))
            for index in {view.buffer for view in call.inputs}:
                self._make(index)
            self._check_views(call.inputs)
            self.check_steps(call.steps)
            self._check_views(call.outputs)
            self._check_weights(call.kept)
        backward = plan.backward
        for places, known in ((backward.inputs, plan.steady.inputs), (backward.weights, plan.weights)):
            require(len(places) <= len(known), "it has too many gradients")
            require(all(place < len(known) for place in places), "it has the gradient of an unknown tensor")
        require(1 <= forward_count(plan) <= MAX_OUTPUTS, f"forward must return 1 to {MAX_OUTPUTS} tensors")

    def check_steps(self, steps: Sequence[PlanStep], inside_choice: bool = False) -> None:
        self._count(steps=len(steps))
        for step in steps:
            match step.WhichOneof("kind"):
                case "allocate":
                    self._make(step.allocate)
                case "operator":
                    self._check_operator(step.operator, step.line)
                case "launch":
                    self._check_launch(step.launch, step.line)
                case "address_table":
                    self._check_table(step.address_table)
                case "choice" if not inside_choice:
                    self._check_choice(step.choice)
                case _:
                    require(False, "a step is empty, or autotuning is nested")

    def check_values(self, values: Collection[Value], depth: int = 0) -> None:
        self._count(items=len(values))
        for value in values:
            require(depth <= MAX_NESTING, "an argument is nested too deeply")
            match value.WhichOneof("kind"):
                case "tensor":
                    self._check_views([value.tensor])
                case "dtype":
                    require(value.dtype in ELEMENT_BYTES, "it names an unknown dtype")
                case "memory_format":
                    require(value.memory_format in MEMORY_FORMATS, "it names an unknown memory format")
                case "dict":
                    require(len(value.dict.items) % 2 == 0, "a dict has a key without a value")
            if items := flow.items_of(value):
                self.check_values(items, depth + 1)

    def _count(self, steps: int = 0, items: int = 0) -> None:
        """Called before a list is read, so that a long one is refused at once."""
        self._step_count += steps
        self._item_count += items
        require(self._step_count <= MAX_STEPS, _TOO_MANY_STEPS)
        require(self._item_count <= MAX_ITEMS, _TOO_MANY_ITEMS)

    def _make(self, index: int) -> None:
        require(index < len(self._plan.buffers), "it names an unknown buffer")
        require(index not in self._ever_made, "a buffer is made twice")
        self._ever_made.add(index)
        self._alive.add(index)

    def _check_views(self, views: Sequence[View]) -> None:
        self._count(items=len(views))
        for view in views:
            require(view.buffer in self._alive, "a tensor is used that no recorded step made")
            require(view.dtype in ELEMENT_BYTES, f"the dtype {view.dtype[:40]!r} is not supported")
            require(len(view.shape) == len(view.strides) <= MAX_RANK, "a tensor has too many dimensions")
            extents = (view.offset, math.prod(view.shape), *view.shape, *view.strides)
            require(max(extents) <= MAX_BUFFER_BYTES, "a tensor is too large")
            if 0 not in view.shape:
                last = view.offset + sum((n - 1) * s for n, s in zip(view.shape, view.strides, strict=True))
                size_bytes = self._plan.buffers[view.buffer].size_bytes
                require(
                    (last + 1) * ELEMENT_BYTES[view.dtype] <= size_bytes, "a view reaches past its buffer"
                )

    def _check_weights(self, weights: Sequence[Weight]) -> None:
        require(len(weights) <= MAX_WEIGHTS, f"it has over {MAX_WEIGHTS} weights")
        for weight in weights:
            require(len(weight.name) <= MAX_NAME_CHARS, "a weight's name is too long")
            self._check_views([weight.view])

    def _check_table(self, table: AddressTable) -> None:
        self._check_arguments(table.words)
        self._make(table.buffer)
        require(self._plan.buffers[table.buffer].size_bytes == 8 * len(table.words), "a table is cut")

    def _check_operator(self, operator: Operator, line: int) -> None:
        if role_of(operator) is None:
            message = (
                f"The operator torch.{operator.name[:80]} is not allowed: the evaluator can't replay it."
            )
            raise Rejected(STAGE_FORMAT, f"{message} Write it with other operators.", line)
        overload = operator.overload
        require(overload.isidentifier() and not overload.startswith("_"), "an overload has a bad name")
        self._count(items=len(operator.created) + len(operator.changed))
        self.check_values(operator.args)
        self.check_values(operator.kwargs.values())
        for index in operator.changed:
            # A backward pass takes on trust the indices that its forward pass has checked.
            for key in self._readers.pop(index, ()):
                self._differentiated.pop(key, None)
        if operator.differentiated or operator.HasField("backward"):
            self._check_differentiation(operator)
        given = {view.buffer for view in flow.operands(operator)}
        require(given.issuperset(operator.changed), "an operator changes a buffer that it does not get")
        for index in operator.created:
            self._make(index)
        self._check_views(operator.results)
        returned = {view.buffer for view in operator.results}
        require(returned - given == set(operator.created), "an operator's results are inconsistent")

    def _check_differentiation(self, operator: Operator) -> None:
        self._count(items=len(operator.differentiated))
        tensor_count = len(list(flow.tensors_in(operator.args)))
        require(operator.results and role_of(operator) in DIFFERENTIATED_WHOLE, "it can't be differentiated")
        require(all(place < tensor_count for place in operator.differentiated), "a gradient has no tensor")
        if not operator.HasField("backward"):
            self._differentiated[key := operator.results[0].buffer] = operator
            for view in (*flow.operands(operator), *operator.results):
                self._readers[view.buffer] += [key] * (view.dtype not in FLOAT_BYTES)
            return
        # The policy reads a backward step's name and arguments, so they must be those of its forward step.
        backward = operator.backward
        self._check_views(backward.results)
        self.check_values(backward.gradients)
        forward = self._differentiated.pop(backward.results[0].buffer, None) if backward.results else None
        same = ("name", "overload", "args", "kwargs", "differentiated")
        require(
            forward is not None
            and all(getattr(forward, field) == getattr(operator, field) for field in same)
            and forward.results == backward.results
            and len(backward.gradients) == len(backward.results)
            and len(operator.results) == len(operator.differentiated)
            and not operator.changed,
            "a backward step has no forward step of its own, or its indices have changed since",
        )

    def _check_launch(self, launch: Launch, line: int) -> None:
        require(launch.kernel < len(self._plan.kernels), "it launches an unknown kernel")
        require(len(launch.grid) == 3 and 0 not in launch.grid, "a grid is empty")
        if any(size > limit for size, limit in zip(launch.grid, MAX_GRID, strict=True)):
            message = f"The grid {tuple(launch.grid)} is over CUDA's limit of {MAX_GRID}."
            raise Rejected(STAGE_RUNTIME, message, line)
        self._check_arguments(launch.arguments)
        self._check_views(launch.pointed_at)

    def _check_arguments(self, arguments: Sequence[LaunchArgument]) -> None:
        self._count(items=len(arguments))
        for argument in arguments:
            require(argument.WhichOneof("kind"), "a kernel argument is empty")
            if (view := flow.memory_of(argument)) is not None:
                self._check_views([view])

    def _check_choice(self, choice: Choice) -> None:
        hook_count = len(choice.before_tuning) + len(choice.after_tuning)
        self._count(items=len(choice.options) + hook_count)
        if choice.group not in self._group_sizes:
            self._config_count += len(choice.options)
            require(self._config_count <= MAX_CONFIGS, f"it has over {MAX_CONFIGS:,} configs to tune")
            # Tuning runs the hooks for every config.
            self._count(steps=hook_count * len(choice.options))
        size = self._group_sizes.setdefault(choice.group, len(choice.options))
        require(0 < size == len(choice.options), "an autotuned kernel's configs change between launches")
        require(all(len(option.config) <= 1000 for option in choice.options), "a config is too long")
        hooks = [*choice.before_tuning, *choice.after_tuning]
        require(not any(step.HasField("launch") for step in hooks), "a tuning hook launches a kernel")
        # What one option makes is gone after it, since the others never made it.
        for steps in (hooks, *(option.steps for option in choice.options)):
            self.check_steps(steps, inside_choice=True)
            for step in steps:
                self._alive -= flow.created(step)
