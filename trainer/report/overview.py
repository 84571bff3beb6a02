"""The top of the page: the summary's figures, and what a reader must know before trusting them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainer.report.kernels import MOCK_GPU
from trainer.report.run import Run
from trainer.summary import Summary


@dataclass(frozen=True)
class Figure:
    label: str
    meaning: str
    # One for each run.
    values: list[str]
    # The second run's less the first's.
    change: str
    # "better", "worse", or empty where neither applies.
    trend: str


def figures(summaries: Sequence[Summary]) -> list[Figure]:
    """Those that at least one run measured."""
    measured = []
    undiscounted = all(summary.mean_return == summary.mean_reward for summary in summaries)
    for key, label, meaning, unit, direction in _FIGURES:
        values = [_value(summary, key) for summary in summaries]
        if any(value is not None for value in values) and not (key == "mean_return" and undiscounted):
            measured.append(_figure(label, meaning, values, unit, direction))
    return measured


def notices(runs: list[Run]) -> Iterator[str]:
    for run in runs:
        yield from (f"{run.name}: {text}" if len(runs) > 1 else text for text in _run_notices(run))
    tasks = [{episode.task_id for episode in run.scored} for run in runs]
    if tasks[0] != tasks[-1]:
        shared, union = len(tasks[0] & tasks[-1]), len(tasks[0] | tasks[-1])
        yield f"The runs share {shared:,} of {union:,} tasks, so their figures are not of the same problems."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


# The last column says whether more is better (1), worse (-1) or neither (0).
_FIGURES = (
    ("correct_pct", "Correct", "episodes with a correct turn", "%", 1),
    ("correct_turn1_pct", "Correct at turn 1", "before any feedback", "%", 1),
    ("compile_pct", "Compiled", "got past format and compile", "%", 1),
    ("tasks_solved_pct", "Tasks solved", "by at least one episode", "%", 1),
    ("median_speedup", "Median speedup", "of each correct episode's best", "x", 1),
    ("fast_1", "fast_1", "correct and faster than the baseline", "%", 1),
    ("mean_reward", "Mean reward", "summed over an episode", "", 1),
    ("mean_return", "Mean return", "discounted as in training", "", 1),
    ("mean_turns", "Mean turns", "played in an episode", "", 0),
    ("truncated_pct", "Cut off", "episodes that hit the token limit", "%", -1),
)


def _value(summary: Summary, key: str) -> float | None:
    if key == "fast_1":
        return 100 * summary.fast_p["1"] if summary.fast_p else None
    return getattr(summary, key)


def _figure(label: str, meaning: str, values: list[float | None], unit: str, direction: int) -> Figure:
    digits = 1 if unit == "%" else 2
    texts = ["n/a" if value is None else f"{value:.{digits}f}{unit}" for value in values]
    first, last = values[0], values[-1]
    if first is None or last is None or not (change := round(last - first, digits)):
        return Figure(label, meaning, texts, "", "")
    trend = "" if not direction else "better" if change * direction > 0 else "worse"
    return Figure(label, meaning, texts, f"{change:+.{digits}f}{' pt' if unit == '%' else unit}", trend)


def _run_notices(run: Run) -> Iterator[str]:
    if any(turn.gpu_id == MOCK_GPU for turn in run.turns()):
        yield "Verdicts came from the mock evaluator: those kernels never ran, and the speedups are made up."
    if untimed := sum(turn.stage == "checked" for turn in run.turns()):
        yield f"{count(untimed, 'correct kernel')} ran without a GPU, and so without a speedup."
    if suspicious := sum(turn.suspicious for turn in run.turns()):
        yield f"{count(suspicious, 'kernel')} marked suspicious: over 10x, or under the bandwidth floor."
    if full := sum(episode.out_of_context for episode in run.episodes):
        yield f"{count(full, 'episode')} ended early because the model's window was full."
    if errors := Counter(episode.error for episode in run.episodes if episode.error is not None):
        [(commonest, _)] = errors.most_common(1)
        yield (
            f"{count(errors.total(), 'episode')} ended in a fault that was not the model's, and "
            f"no figure counts such episodes. Most often: {commonest[:200]}"
        )
