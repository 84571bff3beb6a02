"""What the page plots: figures over training steps, over turns, and over speedups."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import fmean

from trainer.report.line_chart import LineChart, line_chart
from trainer.report.run import Run
from trainer.report.tables import MAX_TURNS_SHOWN
from trainer.run.episodes import STAGE_RANK, Episode
from trainer.summary import Summary, fast_p, summarize

# From the best to the worst. The last three are for environments without stages.
OUTCOMES = (*reversed(STAGE_RANK), "solved", "continued", "unsolved")
_MAX_STEP_POINTS = 60
_FAST_P_POINTS_PER_DOUBLING = 8
_LOWEST_LOG2_SPEEDUP, _HIGHEST_LOG2_SPEEDUP = -2, 5


@dataclass(frozen=True)
class Bar:
    """One stacked bar: episodes by their outcome."""

    label: str
    total: int
    counts: dict[str, int]


def outcomes(episode: Episode) -> list[str]:
    """How each turn ended: its stage, or in an environment without stages, whether it solved the task."""
    last = len(episode.turns) - 1
    return [
        turn.stage or ("solved" if turn.correct else "unsolved" if number == last else "continued")
        for number, turn in enumerate(episode.turns)
    ]


def outcome_bars(run: Run) -> list[Bar]:
    """A bar for each turn number, and one for the furthest stage of each episode."""
    by_turn: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for episode in run.scored:
        for number, outcome in enumerate(outcomes(episode)[:MAX_TURNS_SHOWN], 1):
            by_turn[number][outcome] += 1
    bars = [_bar(f"Turn {number}", counts) for number, counts in by_turn.items()]
    if furthest := run.summary.stage_hist_furthest:
        bars.append(_bar("Furthest", Counter(furthest)))
    return bars


def step_charts(runs: list[Run]) -> list[LineChart]:
    """Figures over training steps. They are of all of a run's tasks, also in a comparison."""
    steps = {episode.step for run in runs for episode in run.episodes if episode.step is not None}
    if not steps:
        return []
    width = math.ceil((max(steps) - min(steps) + 1) / _MAX_STEP_POINTS)
    summaries = [_summaries_by_step(run, min(steps), width) for run in runs]
    span = f" {width} steps a point." if width > 1 else ""

    def chart(title: str, caption: str, figure: str, unit: str) -> LineChart | None:
        series = [
            [(step, value) for step, summary in run if (value := getattr(summary, figure)) is not None]
            for run in summaries
        ]
        return line_chart(title, caption + span, series, x_title="step", y_unit=unit)

    charts = [
        chart("Reward", "Mean of each episode's sum.", "mean_reward", ""),
        chart("Correct", "Episodes with a correct turn.", "correct_pct", "%"),
        chart("Median speedup", "Of each correct episode's best.", "median_speedup", "x"),
    ]
    return [each for each in charts if each]


def turn_charts(runs: list[Run]) -> list[LineChart]:
    """None where every episode has one turn."""
    if all(len(episode.turns) < 2 for run in runs for episode in run.scored):
        return []
    solved = [[(turn.turn, turn.solved_pct) for turn in run.summary.by_turn] for run in runs]
    rewards = [[(turn.turn, turn.mean_reward) for turn in run.summary.by_turn] for run in runs]
    charts = [
        line_chart("Correct so far", "Episodes solved by this turn.", solved, x_title="turn", y_unit="%"),
        line_chart("Reward a turn", "On average, of the episodes that played it.", rewards, x_title="turn"),
    ]
    return [each for each in charts if each]


def fast_p_chart(runs: list[Run]) -> LineChart | None:
    """fast_p over p, on a logarithmic axis. None if no kernel was timed."""
    fastest = max((episode.best_speedup or 0 for run in runs for episode in run.scored), default=0)
    if fastest <= 0:
        return None
    top = min(max(math.ceil(math.log2(fastest)), 1), _HIGHEST_LOG2_SPEEDUP)
    per_doubling = _FAST_P_POINTS_PER_DOUBLING
    logs = [n / per_doubling for n in range(_LOWEST_LOG2_SPEEDUP * per_doubling, top * per_doubling + 1)]
    series = [
        [(x, 100 * share) for x, share in zip(logs, fast_p(run.scored, [2**x for x in logs]), strict=True)]
        if run.summary.fast_p
        else []
        for run in runs
    ]
    caption = "Episodes with a correct kernel more than p times as fast as the baseline."
    return line_chart("fast_p", caption, series, x_title="p", y_unit="%", x_label=lambda x: f"{2**x:.3g}x")


def _bar(label: str, counts: Counter[str]) -> Bar:
    return Bar(label, counts.total(), {outcome: counts[outcome] for outcome in OUTCOMES if counts[outcome]})


def _summaries_by_step(run: Run, first_step: int, width: int) -> list[tuple[float, Summary]]:
    groups: defaultdict[int, list[Episode]] = defaultdict(list)
    for episode in run.episodes:
        if episode.step is not None:
            groups[(episode.step - first_step) // width].append(episode)
    return [(fmean(e.step or 0 for e in group), summarize(group)) for _, group in sorted(groups.items())]
