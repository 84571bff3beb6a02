"""A recorded module on real memory: built once, then called again and again from the same state."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from evaluator_service.plan import steps as flow
from evaluator_service.plan.effects import replaced_state
from evaluator_service.plan.policy import steps_without_launches
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.routine import Launcher, Routine, Tick
from evaluator_service.replay.scratch import Scratch
from kernel_env.v1.plan_pb2 import Call, Plan, View

# The storage of each input tensor.
Inputs = Sequence[torch.UntypedStorage]


@dataclass
class Run:
    """One steady call."""

    # Its outputs, then its effects.
    results: list[torch.Tensor]
    # None unless they are known to be as they were drawn.
    inputs: Inputs | None = None
    device_ms: float = 0.0
    wall_s: float = 1.0
    # For each result that was written in place, a copy from before the call.
    before: list[torch.Tensor | None] = field(default_factory=list)


class Module:
    def __init__(
        self,
        plan: Plan,
        device: torch.device,
        kernels: flow.Kernels = (),
        launcher: Launcher | None = None,
        effects: Sequence[View] = (),
        unwatched: Collection[int] = (),
        fills: Mapping[int, float] | None = None,
    ) -> None:
        """Nothing reads or compares the `unwatched` buffers. `fills` are the task's `large_fills`."""
        self.plan = plan
        self.memory = Memory(plan, device)
        self.result_views = [*plan.steady.outputs, *effects]
        self._fills = fills or {}
        self._replaced = replaced_state(plan)
        self._results = {view.buffer for view in (*self.result_views, *(new for _, new in self._replaced))}
        self.scratch = Scratch(plan, kernels, self._results)
        inputs = [view.buffer for view in plan.steady.inputs]
        used = self._results.union(*map(flow.touched, plan.steady.steps))
        # A task's own Python may use weights that its sample run passed over.
        used.update(kept.view.buffer for kept in plan.first.kept if plan.reads_data)
        self._state = used - flow.created_by(plan.steady.steps) - set(inputs)
        written = flow.written_by(plan.steady.steps, kernels)
        # Their places among the inputs.
        self.written_inputs = {place for place, index in enumerate(inputs) if index in written}
        written |= {old.buffer for old, _ in self._replaced}
        self._written_state = (self._state & written).difference(unwatched)
        self._snapshot: dict[int, torch.UntypedStorage] = {}
        # Most first calls leave nothing that a later one reads, and then they need not run.
        first_steps, needed = flow.needed_for(self._state.difference(unwatched), plan.first.steps, kernels)
        self._first_needs_inputs = any(view.buffer in needed for view in plan.first.inputs)
        weights = {weight.view.buffer for weight in plan.weights}
        self.init = Routine(plan.init, self.memory, needed | weights | self._state, launcher)
        self.first = Routine(first_steps, self.memory, self._state, launcher)
        self.steady = Routine(plan.steady.steps, self.memory, self._results, launcher)
        # The one that is running, or ran last.
        self.active = self.init

    @property
    def has_state(self) -> bool:
        """Whether a steady call writes memory that the next one finds."""
        return bool(self._written_state)

    def without_launches(self) -> Routine:
        return Routine(steps_without_launches(self.plan), self.memory, self._results)

    def construct(self, tick: Tick) -> None:
        self.memory.reset()
        self.active = self.init
        self.init.run(tick)

    def settle(self, make_inputs: Callable[[], Inputs]) -> None:
        """Makes the first call, and notes the state that every steady call starts from."""
        if self._first_needs_inputs:
            self._bind(self.plan.first, make_inputs())
        self.active = self.first
        self.first.run()
        self.forget_call()
        self._snapshot = {index: self.memory.storages[index].clone() for index in self._written_state}

    def restore(self) -> None:
        """Puts the state back as the first call left it."""
        for index, storage in self._snapshot.items():
            self.memory.storages[index].copy_(storage)

    def arm(self, inputs: Inputs) -> None:
        """Does all that a steady call needs before its clock starts."""
        self.forget_call()
        self.active = self.steady
        self._bind(self.plan.steady, inputs)
        self.scratch.reserve(self.memory)

    def call_once(self, inputs: Inputs, routine: Routine | None = None) -> None:
        """A steady call for the state that it leaves."""
        self.arm(inputs)
        (routine or self.steady).run()
        # Python would hand the next call these new tensors, and the plan goes on reading the old ones.
        for old, new in self._replaced:
            if new.buffer in self.memory.storages:
                self.memory.tensor(old).copy_(self.memory.tensor(new))
        self.forget_call()

    def before_effects(self) -> list[torch.Tensor | None]:
        """For `Run.before`, from an armed module."""
        written = {
            self.plan.steady.inputs[place].buffer for place in self.written_inputs
        } | self._written_state
        effects = self.result_views[len(self.plan.steady.outputs) :]
        copies = [self.memory.tensor(view).clone() if view.buffer in written else None for view in effects]
        return [*[None] * len(self.plan.steady.outputs), *copies]

    def results(self, memory: Memory | None = None) -> list[torch.Tensor]:
        """Those that lie in the state are copied, since the next call changes it."""
        tensor = (memory or self.memory).tensor
        results = [
            tensor(v).clone() if v.buffer in self._written_state else tensor(v) for v in self.result_views
        ]
        for place, fill in self._fills.items():
            # A mask's -1e9 would dwarf all other values, and an infinity has no size in a comparison.
            values = results[place].masked_fill(results[place].isinf(), math.nan)
            results[place] = values.masked_fill_(values == fill, math.copysign(math.inf, fill))
        return results

    def forget_call(self) -> None:
        self.scratch.release()
        self.memory.reserved.clear()
        self.memory.graphs.clear()
        self.memory.storages = {index: self.memory.storages[index] for index in self._state}

    def release(self) -> None:
        self.scratch.release()
        self._snapshot = {}
        self.memory.graphs.clear()
        self.memory.storages = {}

    def _bind(self, call: Call, inputs: Inputs) -> None:
        self.memory.storages.update(zip((view.buffer for view in call.inputs), inputs, strict=True))
