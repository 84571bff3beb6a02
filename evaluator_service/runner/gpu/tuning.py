"""Launches a candidate's kernels on the GPU, and picks its autotune configs."""

import math
from collections.abc import Sequence

from evaluator_service.judge.candidate import limit_s
from evaluator_service.plan import steps as flow
from evaluator_service.rejection import Rejected
from evaluator_service.replay.memory import Memory
from evaluator_service.replay.routine import Action, Routine, tuning_hooks
from evaluator_service.runner.gpu.device import GpuDevice
from evaluator_service.runner.gpu.driver import KEPT_STACK_BYTES, LoadedKernel
from kernel_env.v1.plan_pb2 import Choice, ChoiceOption, Launch, PlanStep
from kernel_env.v1.verdict_pb2 import STAGE_TIMEOUT
from kernel_env.v1.workers_pb2 import JudgeJob

# Enough programs to fill a GPU many times over, so that their time scales to the whole grid's.
SAMPLE_PROGRAMS = 8192
MIN_SAMPLE_SHARE = 1 / 32
# After each round, configs slower than the best by more than this are dropped.
ROUND_MARGINS = (1.5, 1.1, 1.03)
# Device time for the later rounds of one choice, and for all first rounds of a candidate.
ROUND_BUDGET_MS = 20.0
CANDIDATE_BUDGET_MS = 3000.0


class GpuLauncher:
    def __init__(self, job: JudgeJob, device: GpuDevice) -> None:
        # By autotune group: the option that runs, and the config that tuning found best.
        self.chosen: dict[int, int] = {}
        self.best_configs: dict[int, str] = {}
        self._job = job
        self._device = device
        self._loaded: dict[int, LoadedKernel] = {}
        self._spent_ms = 0.0

    @property
    def spills_much(self) -> bool:
        return any(kernel.spill_bytes > KEPT_STACK_BYTES for kernel in self._loaded.values())

    def close(self) -> None:
        for kernel in self._loaded.values():
            kernel.unload()

    def kernel(self, index: int) -> LoadedKernel:
        if index not in self._loaded:
            self._loaded[index] = LoadedKernel(self._job.kernels[index])
        return self._loaded[index]

    def prepare(self, launch: Launch, memory: Memory) -> Action:
        return self.kernel(launch.kernel).prepare(launch, memory)

    def choose(self, choice: Choice, memory: Memory) -> int:
        if choice.group not in self.chosen:
            with self._device.spares.paused_for_a_series():
                best = self._tune(choice, memory) if len(choice.options) > 1 else 0
            self.best_configs[choice.group] = choice.options[best].config
            # Python that reads `best_config` was told the first, and sized the later steps for that one.
            self.chosen[choice.group] = 0 if self._job.tune_only else best
        return self.chosen[choice.group]

    def option_of(self, step: PlanStep) -> ChoiceOption:
        """What a step runs. One that is not autotuned is its own only option."""
        if step.HasField("choice"):
            return step.choice.options[self.chosen[step.choice.group]]
        return ChoiceOption(steps=[step])

    def _tune(self, choice: Choice, memory: Memory) -> int:
        """Tries every config on a part of its grid, then the close ones in full while that is cheap."""
        share = self._sample_share(choice)
        times: dict[int, float] = {}
        for index, option in enumerate(choice.options):
            if self._spent_ms < CANDIDATE_BUDGET_MS or not times:
                steps, actual_share = _sample(option.steps, share)
                times[index] = self._time(choice, index, steps, memory) / actual_share
        measured: dict[int, float] = {} if share < 1 else dict(times)
        budget_ms = ROUND_BUDGET_MS
        for margin in ROUND_MARGINS:
            close = [index for index in times if times[index] <= margin * min(times.values())]
            budget_ms -= sum(times[index] for index in close)
            if len(close) == 1 or budget_ms < 0:
                break
            for index in close:
                device_ms = self._time(choice, index, choice.options[index].steps, memory)
                measured[index] = min(device_ms, measured.get(index, math.inf))
            times = {index: measured[index] for index in close}
        with tuning_hooks(choice, memory):
            return min(times, key=times.__getitem__)

    def _sample_share(self, choice: Choice) -> float:
        launches = [launch for option in choice.options for launch in flow.launches_in(option.steps)]
        kernels = [self._job.kernels[launch.kernel] for launch in launches]
        # A program that waits for one that was left out would wait for ever.
        if not launches or any(k.reads_grid_size or k.cooperative or k.may_wait for k in kernels):
            return 1.0
        share = max(MIN_SAMPLE_SHARE, SAMPLE_PROGRAMS / min(math.prod(launch.grid) for launch in launches))
        return share if share <= 0.5 else 1.0

    def _time(self, choice: Choice, index: int, steps: Sequence[PlanStep], memory: Memory) -> float:
        too_slow = f"The config {choice.options[index].config} ran for over {limit_s(self._job):.3g} s."
        line = steps[-1].line if steps else 0
        routine = Routine(steps, memory, launcher=self).prepare()
        deadline = self._device.deadline(limit_s(self._job), lambda: Rejected(STAGE_TIMEOUT, too_slow, line))
        with tuning_hooks(choice, memory), deadline:
            device_ms = self._device.time(routine, len(steps), routine.run)
        self._spent_ms += device_ms
        # Past the budget, each choice gets one run, so these alone are more than a call may take.
        if self._spent_ms > 2 * CANDIDATE_BUDGET_MS + 3000 * limit_s(self._job):
            raise Rejected(STAGE_TIMEOUT, "Its kernels together are far too slow.", line)
        return device_ms


def _sample(steps: Sequence[PlanStep], share: float) -> tuple[Sequence[PlanStep], float]:
    """The steps with the last launch cut to about that share of its programs, and the share that it has."""
    if share == 1 or not steps or not steps[-1].HasField("launch"):
        return steps, 1.0
    last = PlanStep()
    last.CopyFrom(steps[-1])
    grid, wanted = last.launch.grid, share
    # Outer axes first, so that neighbouring programs still share their caches.
    for axis in (2, 1, 0):
        kept = min(grid[axis], math.ceil(grid[axis] * wanted))
        wanted *= grid[axis] / kept
        grid[axis] = kept
    return [*steps[:-1], last], math.prod(grid) / math.prod(steps[-1].launch.grid)
