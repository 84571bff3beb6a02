"""A run's score on KernelBench's own terms, and ours on the same episodes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean

from trainer.run import statistics
from trainer.run.episodes import Episode, KernelBenchResult
from trainer.run.statistics import Interval

# Those that KernelBench's analysis prints.
THRESHOLDS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)
_FAILED = KernelBenchResult(correct=False)


@dataclass(frozen=True)
class Score:
    """One judge's figures. An episode without a result counts as wrong."""

    correct_pct: float
    # From a threshold, such as "1.5", to a share from 0 to 1. Empty if correct kernels were not timed.
    fast_p: dict[str, float]
    # Of the correct kernels.
    geomean_speedup: float | None
    # 95% confidence intervals, under names such as `correct_pct` and `fast_1.5`.
    intervals: dict[str, Interval]


@dataclass(frozen=True)
class SideBySide:
    """Both scores have the same denominator."""

    # That denominator: all episodes, played or not.
    episodes: int
    # Those with an error, or not played. If there are any, both scores may be too low.
    missing: int
    theirs: Score
    ours: Score
    # Episodes that only KernelBench calls correct, and those that only we do.
    only_theirs: int
    only_ours: int
    # Episodes whose task our judge refused. They count as wrong in `ours`.
    refused: int
    # By difficulty, such as "level1". KernelBench publishes its scores this way.
    by_level: dict[str, "SideBySide"] = field(default_factory=dict)


def side_by_side(played: Sequence[Episode], unplayed: int) -> SideBySide | None:
    """None unless all were played under `--protocol kernelbench`."""
    if not played or not all(episode.judge and episode.judge.kernelbench for episode in played):
        return None
    levels = sorted({episode.level for episode in played} - {""})
    # The log has no level for an unplayed episode, and without those a level would score too high.
    by_level = {
        level: _both([episode for episode in played if episode.level == level], 0)
        for level in (() if unplayed else levels)
    }
    return replace(_both(played, unplayed), by_level=by_level)


def _both(played: Sequence[Episode], unplayed: int) -> SideBySide:
    theirs = [episode.kernelbench or _FAILED for episode in played]
    ours = [_FAILED if e.error is not None else KernelBenchResult(e.correct, e.best_speedup) for e in played]
    pairs = [(their.correct, our.correct) for their, our in zip(theirs, ours, strict=True)]
    return SideBySide(
        episodes=len(played) + unplayed,
        missing=sum(not episode.is_settled for episode in played) + unplayed,
        theirs=_score(played, theirs, unplayed),
        ours=_score(played, ours, unplayed),
        only_theirs=pairs.count((True, False)),
        only_ours=pairs.count((False, True)),
        refused=sum(episode.is_settled and episode.error is not None for episode in played),
    )


def _score(played: Sequence[Episode], results: Sequence[KernelBenchResult], unplayed: int) -> Score:
    by_task: defaultdict[str, list[KernelBenchResult]] = defaultdict(list)
    for episode, result in zip(played, results, strict=True):
        by_task[episode.task_id].append(result)
    tasks = [*by_task.values(), *[[_FAILED]] * unplayed]
    speedups = [result.speedup for result in results if result.correct and result.speedup]
    # With correct kernels and no time for any, as without a GPU, a fast_p of 0 would be invented.
    has_fast_p = bool(speedups) or not any(result.correct for result in results)
    intervals: dict[str, Interval] = {}

    def share(name: str, p: float, scale: int = 1) -> float:
        flags = [
            [each.correct and statistics.beats(each.speedup or 0.0, p) for each in task] for task in tasks
        ]
        low, high = statistics.share_interval(flags, None)
        intervals[name] = scale * low, scale * high
        return scale * sum(map(sum, flags)) / (len(played) + unplayed)

    return Score(
        correct_pct=share("correct_pct", 0, scale=100),
        fast_p={f"{p:g}": share(f"fast_{p:g}", p) for p in THRESHOLDS if has_fast_p},
        geomean_speedup=geometric_mean(speedups) if speedups else None,
        intervals=intervals,
    )
