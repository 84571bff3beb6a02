"""Runs a list of plan steps on real memory."""

import contextlib
import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, Protocol

import torch

from evaluator_service.plan import steps as flow
from evaluator_service.plan.operators import NORMS_WITH_STATISTICS
from evaluator_service.replay import autograd, tensors
from evaluator_service.replay.guards import guarded
from evaluator_service.replay.memory import Memory
from kernel_env.v1.plan_pb2 import Choice, Launch, Operator, PlanStep, Value, View

Action = Callable[[], None]
# Gets the number of steps done: before each step, and after the last.
Tick = Callable[[int], None]
_ENUMS = re.compile("ScalarType|MemoryFormat|Layout")
_ENUM_KINDS = (None, "dtype", "memory_format")
_RESULTS = {"Tensor", "List[Tensor]"}


class Launcher(Protocol):
    """Runs Triton kernels: on a GPU, or in the interpreter."""

    def prepare(self, launch: Launch, memory: Memory) -> Action: ...

    def choose(self, choice: Choice, memory: Memory) -> int:
        """The option to run. Every buffer that the options use exists by now."""


class Routine:
    """Frees each buffer that it makes after its last use, as Python would, unless told to keep it."""

    def __init__(
        self,
        steps: Sequence[PlanStep],
        memory: Memory,
        keep: Container[int] = (),
        launcher: Launcher | None = None,
    ) -> None:
        self.steps = steps
        # The step that is running, or ran last.
        self.position = 0
        self._memory = memory
        self._launcher = launcher
        self._actions: list[Action | None] = [None] * len(steps)
        self._freed: list[list[int]] = [[] for _ in steps]
        last_use = {index: position for position, step in enumerate(steps) for index in flow.touched(step)}
        for index in flow.created_by(steps):
            if index not in keep:
                self._freed[last_use[index]].append(index)

    def run(self, tick: Tick = lambda done: None, skip_last: bool = False) -> None:
        """With `skip_last`, the last step is only made ready."""
        for position, freed in enumerate(self._freed):
            tick(position)
            self.position = position
            action = self._actions[position] or self._prepare(position)
            if not (skip_last and position == len(self.steps) - 1):
                action()
            for index in freed:
                self._memory.storages.pop(index, None)
        tick(len(self.steps))

    def prepare(self) -> "Routine":
        """Does ahead what a first run would do between its steps. There must be no choice left to make."""
        for position, action in enumerate(self._actions):
            if action is None:
                self._prepare(position)
        return self

    def _prepare(self, position: int) -> Action:
        step, memory, launcher = self.steps[position], self._memory, self._launcher
        action: Action
        if step.HasField("allocate"):
            action = lambda: memory.allocate(step.allocate)  # noqa: E731
        elif step.HasField("operator"):
            action = _prepare_operator(step.operator, memory)
        elif step.HasField("address_table"):
            action = lambda: memory.make_table(step.address_table)  # noqa: E731
        elif launcher is None:
            raise RuntimeError("this plan may not launch kernels")
        elif step.HasField("launch"):
            action = launcher.prepare(step.launch, memory)
        else:
            option = step.choice.options[launcher.choose(step.choice, memory)]
            action = Routine(option.steps, memory, launcher=launcher).prepare().run
        self._actions[position] = action
        return action


@contextlib.contextmanager
def tuning_hooks(choice: Choice, memory: Memory) -> Iterator[None]:
    """Around one tuning run. Around nothing, it is the reset that Triton makes when tuning is over."""
    made = flow.created_by(choice.before_tuning)
    Routine(choice.before_tuning, memory, keep=made).run()
    yield
    Routine(choice.after_tuning, memory).run()
    for index in made:
        memory.storages.pop(index, None)


def changed_arguments(op: Any, args: Sequence[Any], kwargs: dict[str, Any], leaf: type) -> Iterator[Any]:
    """The tensors that the operator writes."""
    given = dict(zip((formal.name for formal in op._schema.arguments), args, strict=False)) | kwargs
    keeps_statistics = given.get(NORMS_WITH_STATISTICS.get(op.overloadpacket.__name__, ""))
    for formal in op._schema.arguments:
        is_statistic = keeps_statistics and formal.name.startswith("running_")
        if is_statistic or (formal.alias_info is not None and formal.alias_info.is_write):
            value = given.get(formal.name)
            yield from (
                v for v in (value if isinstance(value, list | tuple) else [value]) if isinstance(v, leaf)
            )


def _prepare_operator(operator: Operator, memory: Memory) -> Action:
    call = autograd.backward(operator, memory) if operator.HasField("backward") else _caller(operator, memory)
    operands = {view.buffer for view in flow.operands(operator)}
    created = set(operator.created)
    expected = list(operator.results)

    def run() -> None:
        result = call()
        if created:
            returned = result if isinstance(result, list | tuple) else [result]
            addresses = {memory.storages[index].data_ptr() for index in operands}
            for view, tensor in zip(expected, (t for t in returned if t is not None), strict=True):
                if view.buffer in created:
                    memory.bind(view, tensor, addresses)
                    addresses.add(tensor.untyped_storage().data_ptr())

    return run


def _caller(operator: Operator, memory: Memory) -> Callable[[], Any]:
    op = getattr(getattr(torch.ops.aten, operator.name), operator.overload)
    # TorchScript's overloads on lists and numbers go by the same names.
    if not (isinstance(op, torch._ops.OpOverload) and {str(r.type) for r in op._schema.returns} <= _RESULTS):
        raise RuntimeError(f"torch has no tensor operator {operator.name}.{operator.overload}")
    op = guarded(op)

    def fetch(view: View) -> torch.Tensor:
        return memory.operand(view, operator)

    def getter(value: Value) -> Callable[[], Any]:
        if any(flow.tensors_in([value])):
            return lambda: tensors.decode(value, fetch, memory.device)
        fixed = tensors.decode(value, memory.tensor, memory.device)
        fixed = memory.dtype(fixed) if isinstance(fixed, torch.dtype) else fixed
        return lambda: fixed

    def as_views(value: Value) -> Any:
        return tensors.decode(value, lambda view: view, memory.device)

    named = dict(operator.kwargs)
    written = changed_arguments(
        op, [*map(as_views, operator.args)], {k: as_views(named[k]) for k in named}, View
    )
    if not {view.buffer for view in written} <= set(operator.changed):
        raise RuntimeError(f"the plan hides that {operator.name} writes to its arguments")
    args = [getter(value) for value in operator.args]
    kwargs = {name: getter(value) for name, value in named.items()}
    for position, formal in enumerate(op._schema.arguments):
        given = operator.args[position] if position < len(args) else named.get(formal.name, Value())
        # torch takes a number for these too, and indexes a table with it unchecked.
        if _ENUMS.search(str(formal.real_type)) and given.WhichOneof("kind") not in _ENUM_KINDS:
            raise RuntimeError(f"{operator.name} got a bad {formal.name}")
        # Whatever the plan says, nothing may be made on the host or on another GPU.
        if "Device" in str(formal.type):
            if position < len(args):
                args[position] = lambda: memory.device
            else:
                kwargs[formal.name] = lambda: memory.device

    def arguments() -> tuple[list[Any], dict[str, Any]]:
        return [get() for get in args], {name: get() for name, get in kwargs.items()}

    if operator.differentiated:
        return autograd.forward(operator, op, arguments, memory)
    return lambda: memory.call(operator, op, *arguments())
