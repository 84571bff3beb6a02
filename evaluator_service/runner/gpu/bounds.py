"""Makes a stray read or write fault every time, and not just when nothing happens to lie there.

A launch runs with all of its buffers at the start of a fenced range, and again with all at its end. They
overlap and hold no real data, so this is only for kernels that go to the same places whatever they load.
"""

from collections.abc import Callable, Iterable

import torch

from evaluator_service.judge.candidate import Candidate
from evaluator_service.plan import steps as flow
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.routine import Routine
from evaluator_service.runner.gpu.fence import fenced_range
from evaluator_service.runner.gpu.tuning import GpuLauncher
from kernel_env.v1.plan_pb2 import ChoiceOption, Plan, PlanStep, View
from kernel_env.v1.workers_pb2 import JudgeJob

# torch rounds each allocation up to this, so a read within it is harmless.
ALLOCATION_BYTES = 512


class AtTheStart(Memory):
    def __init__(self, plan: Plan, device: torch.device, fenced: range) -> None:
        super().__init__(plan, device, storages={})
        self._fenced = fenced

    def start_of(self, index: int) -> int:
        return self._fenced.start

    def number(self, view: View) -> float:
        return 1.0


class AtTheEnd(AtTheStart):
    def start_of(self, index: int) -> int:
        return (self._fenced.stop - self.size_bytes(index)) // ALLOCATION_BYTES * ALLOCATION_BYTES


def check(job: JudgeJob, candidate: Candidate, launcher: GpuLauncher) -> None:
    """Raises `Rejected` for a launch that faults. The candidate must have been tuned."""
    module, device = candidate.module, candidate.module.memory.device
    steps = [*module.init.steps, *module.first.steps, *module.steady.steps]
    launches = launches_to_check(job.candidate, steps, job.kernels, launcher.option_of)
    sizes = [module.memory.size_bytes(index) for step in launches for index in flow.touched(step)]
    fenced = fenced_range(device, max(sizes, default=0))
    for placed in (AtTheEnd, AtTheStart):
        candidate.step_through(Routine(launches, placed(job.candidate, device, fenced), launcher=launcher))


def launches_to_check(
    plan: Plan,
    steps: Iterable[PlanStep],
    kernels: flow.Kernels,
    option_of: Callable[[PlanStep], ChoiceOption],
) -> list[PlanStep]:
    """Of launches that differ only in offsets and scalars, as in a loop, the first and the last."""
    alike: dict[tuple[int, ...], list[PlanStep]] = {}
    for step in steps:
        for leaf in option_of(step).steps:
            if leaf.HasField("launch") and kernels[leaf.launch.kernel].has_fixed_accesses:
                sizes = (plan.buffers[view.buffer].size_bytes for view in flow.views_of(leaf))
                alike.setdefault((leaf.launch.kernel, *leaf.launch.grid, *sizes), []).append(leaf)
    return [step for first, *rest in alike.values() for step in (first, *rest[-1:])]
