"""pass@k, and 95% confidence intervals.

Episodes on one task tend to end alike, so each function takes values grouped by task. An interval says where
the figure would lie for other tasks of the same kind, and other samples.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

type ByTask[T] = Sequence[Sequence[T]]
type Interval = tuple[float, float]

_UPPER_TAIL = 0.975
_Z = NormalDist().inv_cdf(_UPPER_TAIL)
_USUAL_KS = (1, 2, 4, 5, 8, 10, 16, 32, 64, 100, 128, 256)
# With fewer, even the least and the greatest value miss the median more than one time in twenty.
_MIN_TASKS_FOR_MEDIAN = 6


def pass_at_k(correct: ByTask[bool]) -> dict[int, list[float]]:
    """For each k, each task's chance that at least one of k episodes solves it.

    A task with c of n episodes correct gives 1 - C(n - c, k) / C(n, k). That is unbiased, but only for k up
    to n, so k stops at the fewest episodes that any task has.
    """
    if not correct:
        return {}
    fewest = min(map(len, correct))
    return {
        k: [1 - math.comb(len(task) - sum(task), k) / math.comb(len(task), k) for task in correct]
        for k in sorted({fewest, *(k for k in _USUAL_KS if k < fewest)})
    }


def beats(speedup: float, p: float) -> bool:
    """Whether a correct kernel counts in fast_p. In fast_0 all do, timed or not."""
    return p == 0 or speedup > p


def share_interval(scores: ByTask[float], trials: float | None = None) -> Interval:
    """Wilson's interval for the mean of scores from 0 to 1, such as whether each episode was correct.

    `trials` is how many yes-or-no outcomes lie behind the scores, where that is not one each.
    """
    share, total = fmean(score for task in scores for score in task), sum(map(len, scores))
    # If a task's episodes always ended alike, they would be worth only this many independent ones.
    size = total**2 / sum(len(task) ** 2 for task in scores)
    if 0 < share < 1:
        # They are worth more, as far as tasks are seen to differ less than that. One imagined task at the
        # worst case is counted too, so that a few tasks which happen to agree don't narrow the interval.
        seen = _variance_of_mean(scores, share) / (share * (1 - share))
        size = min(trials or total, (len(scores) + 1) / (len(scores) * seen + 1 / size))
    centre = (share + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    reach = _Z / (1 + _Z**2 / size) * math.sqrt(share * (1 - share) / size + _Z**2 / (4 * size**2))
    return max(0.0, min(share, centre - reach)), min(1.0, max(share, centre + reach))


def mean_interval(values: ByTask[float]) -> Interval | None:
    """Student's interval, with errors clustered by task. None for fewer than two tasks."""
    if (tasks := len(values)) < 2:
        return None
    mean = fmean(value for task in values for value in task)
    reach = student_t(tasks - 1) * math.sqrt(_variance_of_mean(values, mean) * tasks / (tasks - 1))
    return mean - reach, mean + reach


def median_interval(values: ByTask[float]) -> Interval | None:
    """Woodruff's: the values at the ends of the interval for the share that lies below the median."""
    if len(values) < _MIN_TASKS_FOR_MEDIAN:
        return None
    ordered = sorted(value for task in values for value in task)
    middle = ordered[(len(ordered) - 1) // 2]
    low, high = share_interval([[value <= middle for value in task] for task in values])
    rank = max(0, math.floor((0.5 - (high - low) / 2) * len(ordered)) - 1)
    return ordered[rank], ordered[-1 - rank]


def student_t(degrees: int) -> float:
    """The 97.5th percentile of Student's t. It is exact for 1 and 2 degrees of freedom, then within 0.2%."""
    if degrees == 1:
        return math.tan(math.pi * (_UPPER_TAIL - 0.5))
    if degrees == 2:
        return (2 * _UPPER_TAIL - 1) / math.sqrt(2 * _UPPER_TAIL * (1 - _UPPER_TAIL))
    # The Cornish-Fisher series in 1 / degrees. SciPy would be a heavy dependency for this one number.
    terms = (
        _Z,
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
        (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
    )
    return sum(term / degrees**power for power, term in enumerate(terms))


def _variance_of_mean(values: ByTask[float], mean: float) -> float:
    return sum((sum(task) - mean * len(task)) ** 2 for task in values) / sum(map(len, values)) ** 2
