from dataclasses import replace

from trainer.run.episodes import Episode, LoggedTurn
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
    assert summary.fast_p == {"0": 0.5, "0.5": 0.5, "0.8": 0.5, "1": 0.5, "1.5": 0.5, "2": 0}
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
    assert summarize([*EPISODES, *errored]) == replace(summarize(EPISODES), errors=2)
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
