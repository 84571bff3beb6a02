import random
from dataclasses import replace
from itertools import combinations
from statistics import fmean

import pytest

from kernel_env.v1.env_pb2 import DescribeEnvironmentResponse
from trainer.run import statistics
from trainer.run.episodes import Episode, LoggedTurn, Usage
from trainer.run.judge import Judge
from trainer.summary import summarize


def timed(speedup):
    return LoggedTurn(stage="timed", correct=True, speedup=speedup, reward=1.0)


EPISODES = [
    Episode(task_id="a", turns=(LoggedTurn(stage="format"), timed(2.0))),
    Episode(task_id="b", turns=(LoggedTurn(stage="compile"),)),
]


def test_one_timed_and_one_uncompiled_episode_give_half():
    summary = summarize(EPISODES)
    assert (summary.compile_pct, summary.correct_pct, summary.correct_turn1_pct) == (50, 50, 0)
    assert summary.median_speedup == 2.0
    assert summary.stage_hist_furthest == {"timed": 1, "compile": 1}
    assert summary.fast_p == {
        "0": 0.5,
        "0.5": 0.5,
        "0.8": 0.5,
        "1": 0.5,
        "1.2": 0.5,
        "1.5": 0.5,
        "2": 0,
        "3": 0,
    }
    assert summary.metrics("kernel")["kernel/correct_pct"] == 50


def test_the_median_is_of_each_correct_episodes_best():
    turns = [
        (timed(0.1), timed(3.0), timed(0.2)),
        (timed(1.0),),
        (LoggedTurn(stage="correctness", speedup=9.0),),
    ]
    assert summarize(Episode(turns=each) for each in turns).median_speedup == 2.0


def test_an_errored_episode_is_no_failure_of_the_model():
    errored = [Episode(task_id="c", error="NOT_FOUND"), EPISODES[1].with_error("UNAVAILABLE")]
    assert summarize([*EPISODES, *errored]) == replace(summarize(EPISODES), errors=2, complete=False)
    assert summarize(errored).correct_pct is None
    assert summarize(errored).metrics("x") == {"x/episodes": 0, "x/errors": 2, "x/tasks": 0}


def test_untimed_kernels_give_no_speed_figures():
    summary = summarize([Episode(turns=(LoggedTurn(stage="checked", correct=True),))])
    assert (summary.correct_pct, summary.median_speedup, summary.fast_p) == (100, None, {})


def test_an_environment_without_stages_has_no_kernel_figures():
    summary = summarize(
        [Episode(turns=(LoggedTurn(reward=1.0, correct=True),)), Episode(turns=(LoggedTurn(),))]
    )
    assert (summary.correct_pct, summary.mean_reward) == (50, 0.5)
    assert (summary.compile_pct, summary.stage_hist_furthest, summary.fast_p) == (None, {}, {})


def played(outcomes):
    """From each task's string of 1s and 0s."""
    return [
        Episode(task_id=str(task), turns=(LoggedTurn(correct=mark == "1"),))
        for task, marks in enumerate(outcomes)
        for mark in marks
    ]


def test_pass_at_k_is_the_mean_over_every_choice_of_k_episodes():
    outcomes = ["10000", "011010", "00000", "1111111"]
    expected = {
        str(k): fmean(fmean("1" in some for some in combinations(marks, k)) for marks in outcomes)
        for k in (1, 2, 4, 5)
    }
    assert summarize(played(outcomes)).pass_at_k == pytest.approx(expected)


def test_with_equal_samples_pass_at_1_is_the_share_that_is_correct():
    summary = summarize(played(["1000", "0110", "0000", "1110", "0100"]))
    assert [100 * end for end in summary.intervals["pass_at_1"]] == pytest.approx(
        summary.intervals["correct_pct"]
    )
    assert 100 * summary.pass_at_k["1"] == pytest.approx(summary.correct_pct)


def test_levels_and_turns_have_figures_of_their_own():
    wrong = LoggedTurn(stage="compile", usage=Usage(10, 1))
    episodes = [
        Episode(task_id="level1/a", turns=(timed(0.5), timed(8.0), wrong)),
        Episode(task_id="b", difficulty="level1", turns=(wrong, timed(2.0))),
        Episode(task_id="level2/c", turns=(wrong,)),
        Episode(task_id="level2/d", error="UNAVAILABLE"),
    ]
    summary = summarize(episodes)
    assert summary.geomean_speedup == pytest.approx(4)
    assert {name: (s.correct_pct, s.complete) for name, s in summary.by_level.items()} == {
        "level1": (100, True),
        "level2": (0, False),
    }
    assert [(t.episodes, t.solved_pct, t.geomean_speedup, t.fast_1) for t in summary.by_turn] == [
        pytest.approx(row) for row in [(3, 100 / 3, 0.5, 0), (2, 200 / 3, 4, 2 / 3), (1, 200 / 3, 4, 2 / 3)]
    ]
    assert (summary.usage, summary.by_turn[2].usage) == (None, Usage(10, 1))
    assert summary.stage_hist_turns == {"timed": 3, "compile": 3}


def test_intervals_are_the_textbook_ones_for_one_episode_a_task():
    assert summarize(played("1" * 81 + "0" * 182)).intervals["correct_pct"] == pytest.approx(
        (25.53, 36.62), abs=0.01
    )
    assert summarize(played("0" * 20)).intervals["correct_pct"] == pytest.approx((0, 16.11), abs=0.01)
    assert statistics.mean_interval([[1], [2], [3], [4], [5]]) == pytest.approx((1.037, 4.963), abs=0.002)
    table = {1: 12.706, 2: 4.303, 3: 3.182, 10: 2.228, 100: 1.984}
    assert {degrees: statistics.student_t(degrees) for degrees in table} == pytest.approx(table, rel=0.002)


def test_repeats_of_a_task_that_always_end_alike_narrow_no_interval():
    once, often = (summarize(played(mark * times for mark in "1101000110")) for times in (1, 16))
    assert often.intervals["correct_pct"] == pytest.approx(once.intervals["correct_pct"])


@pytest.mark.parametrize(("tasks", "samples"), [(8, 8), (40, 1), (40, 4)])
def test_intervals_hold_the_true_value_about_nineteen_times_in_twenty(tasks, samples):
    rng = random.Random(0)
    truths = {statistics.share_interval: 0.25, statistics.mean_interval: 0, statistics.median_interval: 0}
    held = dict.fromkeys(truths, 0)
    for _ in range(400):
        chances = [rng.betavariate(0.5, 1.5) for _ in range(tasks)]
        flags = [[rng.random() < chance for _ in range(samples)] for chance in chances]
        values = [[rng.gauss(mean) for _ in range(samples)] for mean in (rng.gauss() for _ in range(tasks))]
        for interval, truth in truths.items():
            low, high = interval(flags if interval is statistics.share_interval else values)
            held[interval] += low <= truth <= high
    assert all(0.91 <= times / 400 <= 0.995 for times in held.values()), held.values()


def test_a_gpu_judge_states_its_card_triton_policy_baseline_and_precision():
    evaluator = {"backend": "BACKEND_GPU", "triton_version": "3.9.0", "gpus": [{"name": "NVIDIA H100"}] * 2}
    described = DescribeEnvironmentResponse(
        evaluator=evaluator, policy="POLICY_ANY", baseline="BASELINE_COMPILE"
    )
    [judge] = summarize([Episode(judge=Judge.of(described))] * 2).judges
    assert str(judge) == (
        "NVIDIA H100; Triton 3.9.0; policy any; baseline compile; "
        "precision: the task's own dtypes, with TF32 on"
    )
