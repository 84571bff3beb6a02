"""The headline figures of summaries, as the page and the terminal show them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainer.summary import Summary


@dataclass(frozen=True)
class Measure:
    """A figure that a summary may have, and how to write it."""

    # Its name in `Summary.numbers`.
    name: str
    label: str
    meaning: str
    unit: str = "%"
    # Whether more is better (1), worse (-1) or neither (0).
    direction: int = 1

    def of(self, summary: Summary) -> float | None:
        """The figure in its unit; None if nothing measured it."""
        value = summary.numbers().get(self.name)
        return None if value is None else value * self._scale

    def text(self, summary: Summary) -> str:
        """Such as "62.5%"."""
        return written(self.of(summary), self.unit)

    def interval(self, summary: Summary) -> str:
        """Such as "48.1 to 75.0"; empty if there is none."""
        ends = summary.intervals.get(self.name, ())
        return " to ".join(f"{end * self._scale:.{_digits(self.unit)}f}" for end in ends)

    @property
    def _scale(self) -> int:
        return 100 if self.name.startswith(("fast_", "pass_at_")) else 1


@dataclass(frozen=True)
class Reading:
    """One run's value of a figure."""

    text: str
    interval: str
    incomplete: bool
    # This run's value less the first run's.
    change: str = ""
    # "better", "worse", or empty where neither applies.
    trend: str = ""


@dataclass(frozen=True)
class Figure:
    """A figure, with a reading for each run."""

    label: str
    meaning: str
    readings: list[Reading]


CORRECT = Measure("correct_pct", "Correct", "episodes with a correct turn")
GEOMEAN = Measure("geomean_speedup", "Geomean speedup", "of each correct episode's best", "x")
MEAN_REWARD = Measure("mean_reward", "Mean reward", "summed over an episode", "")


def fast(p: str) -> Measure:
    """KernelBench's fast_p."""
    return Measure(f"fast_{p}", f"fast_{p}", f"correct and over {p}x as fast as the baseline")


def pass_at(k: str) -> Measure:
    """The chance that one of k episodes solves a task."""
    return Measure(f"pass_at_{k}", f"pass@{k}", f"tasks that one of {k} episodes would solve")


def shared_ks(summaries: Sequence[Summary]) -> list[str]:
    """Each k above 1 for which every run has a pass@k."""
    return [k for k in summaries[0].pass_at_k if k != "1" and all(k in each.pass_at_k for each in summaries)]


def figures(summaries: Sequence[Summary], *, comparable: bool = True) -> list[Figure]:
    """Those that at least one run measured. Runs that are not `comparable` get no changes."""
    return [
        Figure(
            measure.label,
            measure.meaning,
            [_reading(measure, each, summaries[0] if comparable else each) for each in summaries],
        )
        for measure in _headline(summaries)
        if any(measure.of(summary) is not None for summary in summaries)
    ]


def written(value: float | None, unit: str) -> str:
    """A number with its unit, or "n/a"."""
    return "n/a" if value is None else f"{value:.{_digits(unit)}f}{unit}"


def count(number: int, noun: str) -> str:
    """Such as "1 task" or "1,200 tasks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _headline(summaries: Sequence[Summary]) -> Iterator[Measure]:
    yield CORRECT
    yield Measure("correct_turn1_pct", "Correct at turn 1", "before any feedback")
    yield Measure("compile_pct", "Compiled", "got past format and compile")
    yield Measure("tasks_solved_pct", "Tasks solved", "by at least one episode")
    yield Measure("median_speedup", "Median speedup", "of each correct episode's best", "x")
    yield from (GEOMEAN, fast("1"))
    yield from map(pass_at, shared_ks(summaries)[-1:])
    yield MEAN_REWARD
    if any(summary.mean_return != summary.mean_reward for summary in summaries):
        yield Measure("mean_return", "Mean return", "discounted as in training", "")
    yield Measure("mean_turns", "Mean turns", "played in an episode", "", direction=0)
    yield Measure("truncated_pct", "Cut off", "episodes that hit the token limit", direction=-1)


def _reading(measure: Measure, summary: Summary, first: Summary) -> Reading:
    value, reference, digits = measure.of(summary), measure.of(first), _digits(measure.unit)
    shown = measure.text(summary), measure.interval(summary), value is not None and not summary.complete
    if value is None or reference is None or not (change := round(value - reference, digits)):
        return Reading(*shown)
    trend = "" if not measure.direction else "better" if change * measure.direction > 0 else "worse"
    return Reading(*shown, f"{change:+.{digits}f}{' pt' if measure.unit == '%' else measure.unit}", trend)


def _digits(unit: str) -> int:
    return 1 if unit == "%" else 2
