"""Makes a stray read or write fault every time, and not just when nothing happens to lie there.

A launch runs with all of its buffers at the start of a fenced range, and again with all at its end. They
overlap and hold no real data, so this is only for kernels that go to the same places whatever they load.
"""

from collections.abc import Iterable, Mapping

import torch

from evaluator_service.plan import steps as flow
from evaluator_service.replay.memory import Memory
from kernel_env.v1.plan_pb2 import Plan, PlanStep

# torch rounds each allocation up to this, so a read within it is harmless.
ALLOCATION_BYTES = 512


class AtTheStart(Memory):
    def __init__(self, plan: Plan, device: torch.device, fenced: range) -> None:
        super().__init__(plan, device)
        self._fenced = fenced

    def start_of(self, index: int) -> int:
        return self._fenced.start


class AtTheEnd(AtTheStart):
    def start_of(self, index: int) -> int:
        return (self._fenced.stop - self.size_bytes(index)) // ALLOCATION_BYTES * ALLOCATION_BYTES


def launches_to_check(
    plan: Plan, steps: Iterable[PlanStep], kernels: flow.Kernels, chosen: Mapping[int, int]
) -> list[PlanStep]:
    """Of launches that differ only in offsets and scalars, as in a loop, the first and the last."""
    alike: dict[tuple[int, ...], list[PlanStep]] = {}
    for step in steps:
        is_choice = step.HasField("choice")
        for leaf in step.choice.options[chosen[step.choice.group]].steps if is_choice else [step]:
            if leaf.HasField("launch") and kernels[leaf.launch.kernel].has_fixed_accesses:
                sizes = (plan.buffers[view.buffer].size_bytes for view in flow.views_of(leaf))
                alike.setdefault((leaf.launch.kernel, *leaf.launch.grid, *sizes), []).append(leaf)
    return [step for first, *rest in alike.values() for step in (first, *rest[-1:])]
