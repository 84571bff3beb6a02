"""A recorded module on real memory: built once, then called again and again from the same state."""

from collections.abc import Callable, Sequence

import torch

from evaluator_service.plan import steps as flow
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.routine import Launcher, Routine, Tick
from evaluator_service.replay.scratch import Scratch
from kernel_env.v1.plan_pb2 import Call, Plan

# The storage of each input tensor.
Inputs = Sequence[torch.UntypedStorage]


class Module:
    def __init__(
        self, plan: Plan, device: torch.device, kernels: flow.Kernels = (), launcher: Launcher | None = None
    ) -> None:
        self.plan = plan
        self.memory = Memory(plan, device)
        self.scratch = Scratch(plan, kernels)
        outputs = {view.buffer for view in plan.steady.outputs}
        used = outputs.union(*map(flow.touched, plan.steady.steps))
        made = {view.buffer for view in plan.steady.inputs}.union(*map(flow.created, plan.steady.steps))
        self._state = used - made
        self._written = set().union(*(flow.written(step, kernels) for step in plan.steady.steps))
        self._snapshot: dict[int, torch.UntypedStorage] = {}
        # Most first calls leave nothing that a later one reads, and then they need not run.
        first_steps, needed = flow.needed_for(self._state, plan.first.steps, kernels)
        self._first_needs_inputs = any(view.buffer in needed for view in plan.first.inputs)
        weights = {weight.view.buffer for weight in plan.weights}
        self.init = Routine(plan.init, self.memory, needed | weights, launcher)
        self.first = Routine(first_steps, self.memory, self._state, launcher)
        self.steady = Routine(plan.steady.steps, self.memory, outputs, launcher)
        # The one that is running, or ran last.
        self.active = self.init

    @property
    def writes_inputs(self) -> bool:
        return any(view.buffer in self._written for view in self.plan.steady.inputs)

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
        self._snapshot = {index: self.memory.storages[index].clone() for index in self._state & self._written}

    def arm(self, inputs: Inputs) -> None:
        """Does all that a steady call needs before its clock starts."""
        self.forget_call()
        self.active = self.steady
        for index, storage in self._snapshot.items():
            self.memory.storages[index].copy_(storage)
        self._bind(self.plan.steady, inputs)
        self.scratch.reserve(self.memory)

    def outputs(self) -> list[torch.Tensor]:
        return [self.memory.tensor(view) for view in self.plan.steady.outputs]

    def forget_call(self) -> None:
        self.scratch.release()
        self.memory.reserved.clear()
        self.memory.storages = {index: self.memory.storages[index] for index in self._state}

    def release(self) -> None:
        self.scratch.release()
        self._snapshot = {}
        self.memory.storages = {}

    def _bind(self, call: Call, inputs: Inputs) -> None:
        self.memory.storages.update(zip((view.buffer for view in call.inputs), inputs, strict=True))
