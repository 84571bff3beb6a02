"""The order of timed runs, tuning and the watchdog, with scripted times in place of a GPU's."""

import collections
import contextlib
import math
import queue
import time
import types

import pytest

from evaluator_service.replay.draws import Draws
from evaluator_service.replay.watchdog import Watchdog
from evaluator_service.runner.gpu import tuning
from evaluator_service.runner.timing.pausing import StartingSpares
from evaluator_service.runner.timing.sampling import Sampler
from kernel_env.v1.plan_pb2 import CompiledKernel
from kernel_env.v1.workers_pb2 import JudgeJob, TrialSpec
from tests.evaluator.plans import choice, launch

KINDS = [1, 2, 3, 4, 5]


class ScriptedClock:
    def __init__(self, ratio=1.0, comes_back=True):
        self.ratio, self.waits, self._comes_back = ratio, 0, comes_back

    def clock_ratio(self):
        return self.ratio

    def wait_for_rated_clock(self):
        self.waits += 1
        if self._comes_back:
            self.ratio = 1.0
        return self._comes_back


def timed(device_ms, seed=0, wall_s=1e-4, clock=None):
    runs = []

    def run(draw, checked):
        runs.append((draw, checked))
        return device_ms(draw, checked)

    draws = Draws(seed)
    sampler = Sampler(lambda draw: run(draw, False), draws, clock or ScriptedClock())
    for index, kind in enumerate(KINDS):
        sampler.before(draw := draws.of_trial(index, TrialSpec(inputs=kind)))
        sampler.note(run(draw, True), wall_s)
        sampler.after(draw)
    return sampler.slowest_ms(), runs


def test_the_slowest_kind_of_input_counts():
    assert timed(lambda draw, checked: 9.0 if draw.kind == 4 else 1.0)[0] == 9.0


def test_every_run_has_new_inputs_and_each_kind_is_checked_once_at_a_random_place():
    places = set()
    for seed in range(100):
        runs = timed(lambda draw, checked: 1.0, seed)[1]
        assert len({draw.seed for draw, _ in runs}) == len(runs)
        assert [draw.kind for draw, checked in runs if checked] == KINDS
        places.add([checked for draw, checked in runs if draw.kind == 3].index(True))
    assert places == set(range(7))


def test_a_kernel_that_works_only_when_checked_gains_next_to_nothing():
    assert timed(lambda draw, checked: 1.0 if checked else 0.01)[0] > 0.94


@pytest.mark.parametrize("wall_s", [1e-4, 1.0])
def test_one_disturbed_run_does_not_count(wall_s):
    assert timed(lambda draw, checked: 5.0 if checked and draw.kind == 2 else 1.0, wall_s=wall_s)[0] == 1.0


@pytest.mark.parametrize(
    ("fast_ms", "rated_ms", "expected_ms"),
    [
        pytest.param(1.0, 1.05, 1.05, id="bound by the clock"),
        pytest.param(1.0, 1.0, 1.0, id="bound by memory"),
        pytest.param(1.0, 9.0, 1.05, id="disturbed"),
        pytest.param(1.0, 0.01, 1.0, id="skips its work when unchecked"),
    ],
)
def test_a_time_taken_above_the_rated_clock_is_taken_again(fast_ms, rated_ms, expected_ms):
    clock = ScriptedClock(1.05)
    device_ms, _ = timed(lambda draw, checked: rated_ms if clock.waits else fast_ms, clock=clock)
    assert device_ms == expected_ms


@pytest.mark.parametrize(("ratio", "waits"), [(1.01, 0), (1.05, 1)])
def test_there_is_no_other_run_near_the_rated_clock_or_if_it_stays_away(ratio, waits):
    clock = ScriptedClock(ratio, comes_back=False)
    _, runs = timed(lambda draw, checked: 1.0, wall_s=1.0, clock=clock)
    assert (len(runs), clock.waits) == (len(KINDS), waits)


def test_a_slow_kernel_runs_only_its_checked_trials():
    _, runs = timed(lambda draw, checked: 200.0 * draw.kind, wall_s=0.2)
    assert [checked for _, checked in runs] == 5 * [True]


def test_the_trials_do_not_depend_on_how_many_runs_there_is_time_for():
    quick, slow = (timed(lambda draw, checked: 1.0, wall_s=wall_s)[1] for wall_s in (1e-4, 1.0))
    assert [run for run in quick if run[1]] == slow


class ScriptedGpu(tuning.GpuLauncher):
    """Option `i` launches kernel `i`, which takes `program_ms[i]` for each program."""

    def __init__(self, program_ms, **traits):
        job = JudgeJob(kernels=len(program_ms) * [CompiledKernel(**traits)])
        device = types.SimpleNamespace(deadline=lambda *_: contextlib.nullcontext(), time=self._run)
        device.spares = StartingSpares()
        super().__init__(job, device)
        self.grids = collections.defaultdict(list)
        self._program_ms = program_ms

    def prepare(self, launch, memory):
        def run():
            self.grids[launch.kernel].append(tuple(launch.grid))
            self._last_ms = self._program_ms[launch.kernel] * math.prod(launch.grid)

        return run

    def _run(self, owner, steps, run):
        run()
        return self._last_ms

    def pick(self, *grids):
        options = [[launch(grid=grid)] for grid in grids]
        for index, (step,) in enumerate(options):
            step.launch.kernel = index
        return self.choose(choice(*options).choice, None)


def test_tuning_samples_large_grids_and_runs_only_the_close_configs_in_full():
    gpu, grids = ScriptedGpu([1e-6, 1.9e-6, 9e-6]), [(2**20, 1, 1), (2**19, 1, 1), (1024, 256, 2)]
    assert gpu.pick(*grids) == 1
    assert [runs[0] for runs in gpu.grids.values()] == [(2**15, 1, 1), (2**14, 1, 1), (1024, 16, 1)]
    assert [grid in gpu.grids[index] for index, grid in enumerate(grids)] == [True, True, False]


@pytest.mark.parametrize(
    ("programs", "traits"),
    [(9000, {}), *((2**20, {trait: True}) for trait in ("reads_grid_size", "cooperative", "may_wait"))],
)
def test_a_grid_is_not_sampled_if_it_is_small_or_its_programs_depend_on_its_size(programs, traits):
    gpu, grid = ScriptedGpu([2e-6, 1e-6], **traits), (programs, 1, 1)
    assert gpu.pick(grid, grid) == 1
    assert gpu.grids == {0: [grid], 1: [grid]}


def test_tuning_stops_trying_configs_once_its_budget_is_spent_and_is_done_once_a_group():
    gpu, grids = ScriptedGpu([1900, 1200, 1]), 3 * [(1, 1, 1)]
    assert [gpu.pick(*grids), gpu.pick(*grids)] == [1, 1]
    assert gpu.grids == {0: grids[:1], 1: grids[:1]}


def test_the_watchdog_stops_an_outer_clock_for_an_inner_one_and_gives_up_when_it_runs_out():
    failures = queue.SimpleQueue()
    watchdog = Watchdog(failures.put)
    with watchdog.limit(0.5, lambda: "outer"):
        with watchdog.limit(200, lambda: "inner"):
            time.sleep(0.7)
            assert failures.empty()
        assert failures.get(timeout=200) == "outer"
