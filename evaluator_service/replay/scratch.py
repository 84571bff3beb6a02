"""The uninitialised memory of a steady call: poisoned ahead of the clock, with guard bands."""

from collections import defaultdict

import torch

from evaluator_service.plan import steps as flow
from evaluator_service.replay import tensors
from evaluator_service.replay.memory import POISON, Memory, poisoned
from kernel_env.v1.plan_pb2 import Call, Plan

GUARD_BYTES = 4096


class Scratch:
    def __init__(self, plan: Plan, kernels: flow.Kernels, results: set[int]) -> None:
        self._slots = _share_slots(plan, plan.steady, kernels, results)
        self._blocks: list[tuple[torch.UntypedStorage, int]] = []

    def reserve(self, memory: Memory) -> None:
        self.release()
        for buffers in self._slots:
            size = memory.size_bytes(buffers[0])
            block = poisoned(size + 2 * GUARD_BYTES, memory.device)
            self._blocks.append((block, size))
            memory.reserved.update(dict.fromkeys(buffers, block[GUARD_BYTES : GUARD_BYTES + size]))

    def overrun(self) -> bool:
        """Whether anything wrote just before or after a buffer."""
        guards = [
            band
            for block, size in self._blocks
            for whole in [tensors.bytes_on(block)]
            for band in (whole[:GUARD_BYTES], whole[GUARD_BYTES + size :])
        ]
        return bool(guards) and bool((torch.cat(guards) != POISON).any())

    def release(self) -> None:
        self._blocks = []


def _share_slots(plan: Plan, call: Call, kernels: flow.Kernels, outputs: set[int]) -> list[list[int]]:
    """Groups buffers of one size whose lives don't overlap, as torch's allocator would.

    A buffer takes over a slot only if a kernel stores to it first. The policy then counts it as input
    data anyway, so what the slot held before gets no further than it could have.
    """
    allocated = {step.allocate for step in flow.leaves(call.steps) if step.HasField("allocate")}
    uses = [set() if step.HasField("allocate") else flow.touched(step) & allocated for step in call.steps]
    last_use = {index: position for position, used in enumerate(uses) for index in used}
    slots: list[list[int]] = []
    slot_of: dict[int, list[int]] = {}
    free: dict[int, list[list[int]]] = defaultdict(list)
    for position, (step, used) in enumerate(zip(call.steps, uses, strict=True)):
        for index in sorted(index for index in used if index not in slot_of):
            spare = free[plan.buffers[index].size_bytes]
            stores_first = not any(flow.operators_in([step])) and index in flow.written(step, kernels)
            if spare and stores_first and index not in outputs:
                slot_of[index] = spare.pop()
            else:
                slots.append(slot_of.setdefault(index, []))
            slot_of[index].append(index)
        for index in used - outputs:
            if last_use[index] == position:
                free[plan.buffers[index].size_bytes].append(slot_of[index])
    return slots + [[index] for index in allocated - slot_of.keys()]
