import asyncio
import types

import pytest

from evaluator_service.rejection import InfrastructureFault
from evaluator_service.verdict.audits import is_off
from evaluator_service.verdict.baselines import Baselines
from kernel_env.v1.workers_pb2 import RunnerReply
from tests.evaluator import plans


@pytest.mark.parametrize(
    ("replayed_ms", "native_ms", "off"),
    [
        ([3.7, 3.71, 3.69], [12.0, 12.1, 11.9], True),
        ([1.2, 1.2, 1.2], [1.0, 1.0, 1.0], True),
        ([1.04, 1.04, 1.04], [1.0, 1.0, 1.0], False),
        ([1.2, 1.0], [1.0, 1.0], False),
        ([4.4, 5.6, 4.9], [3.4, 3.3, 3.9], False),
        ([0.011], [0.0095], False),
    ],
)
def test_a_baseline_is_off_only_by_a_gap_that_repeats(replayed_ms, native_ms, off):
    assert is_off(replayed_ms, native_ms) == off


def confirmed(baselines_ms, *verdicts_ms):
    """The time that the last speedup is against, and how many kinds of input each baseline was timed on."""
    left, kinds = list(baselines_ms), []

    async def ask(job):
        kinds.append(len(job.baseline.trials))
        return RunnerReply(baseline_ms=left.pop(0))

    runner = types.SimpleNamespace(gpu=types.SimpleNamespace(id="scripted"), ask=ask)
    task = types.SimpleNamespace(key=b"", plan=plans.task())
    baselines = Baselines(None, None)
    return [asyncio.run(baselines.confirmed_ms(task, runner, ms)) for ms in verdicts_ms][-1], kinds


@pytest.mark.parametrize(
    ("baselines_ms", "trials_ms", "expected"),
    [
        pytest.param([1.0], [4.0, 0.99, 1.01, 1.0, 1.0], (1.0, [0]), id="no kind is slower"),
        pytest.param([1.0, 1.04], [1.0, 1.0, 1.05, 1.0, 1.0], (1.04, [0, 5]), id="one kind is"),
        pytest.param([1.0, 1.0], [1.0, 1.0, 1.05, 1.0, 1.0], (1.0, [0, 5]), id="one run was disturbed"),
        pytest.param([1.04, 1.0], [1.0] * 5, (1.0, [0, 5]), id="the first timing was"),
        pytest.param([0.005], [0.007] * 5, (0.005, [0]), id="the timer's noise"),
    ],
)
def test_a_time_on_the_own_inputs_stands_only_if_the_first_verdict_agrees(baselines_ms, trials_ms, expected):
    assert confirmed(baselines_ms, trials_ms) == expected


@pytest.mark.parametrize(
    ("baselines_ms", "trials_ms", "expected_ms"),
    [
        pytest.param([1.0], [4.0, 0.95, 0.96, 0.95, 0.95], 1.0, id="steady"),
        pytest.param([1.3, 1.01], [4.0, 1.0, 1.02, 1.0, 1.0], 1.01, id="a GPU that has sped up"),
        pytest.param([1.3, 1.3], [4.0, 1.0, 1.02, 1.0, 1.0], 1.02, id="a disturbed baseline"),
        pytest.param([1.0, 2.0], [2.0, 2.0, 2.1, 2.0, 2.0], 2.0, id="a GPU that has slowed down"),
        pytest.param([1.0, 1.0], [1.1, 1.1, 1.1, 1.1, 1.1], 1.0, id="a candidate can't lengthen it"),
    ],
)
def test_a_baseline_is_checked_against_the_runs_in_each_later_verdict(baselines_ms, trials_ms, expected_ms):
    reference_ms, kinds = confirmed(baselines_ms, 5 * baselines_ms[:1], trials_ms)
    assert (reference_ms, len(kinds)) == (expected_ms, len(baselines_ms))


def test_a_slowdown_that_lasts_only_for_the_verdict_is_no_reward():
    with pytest.raises(InfrastructureFault, match="took 2 ms, and then 1 ms"):
        confirmed([1.0, 1.0], [2.0] * 5)
