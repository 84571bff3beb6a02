"""The tables behind the headline figures, as text that the page and the terminal both lay out."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainer.report.overview import CORRECT, GEOMEAN, MEAN_REWARD, Measure, fast, pass_at, shared_ks, written
from trainer.run.episodes import STAGE_RANK
from trainer.summary import FAST_P_THRESHOLDS, Summary, TurnSummary

MAX_TURNS_SHOWN = 20
_NOT_MEASURED = written(None, "")

# Each run's summary, with its name.
type Named = Sequence[tuple[str, Summary]]


@dataclass(frozen=True)
class Cell:
    """A value, and in smaller type its 95% interval or a remark."""

    text: str
    note: str = ""


@dataclass(frozen=True)
class Table:
    """The first cell of each row is its label."""

    title: str
    header: list[str]
    rows: list[list[Cell]]


def level_table(runs: Named) -> Table | None:
    """None unless the tasks have several levels or difficulties."""
    levels = sorted({level for _, run in runs for level in run.by_level}, key=_level_order)
    if len(levels) < 2:
        return None
    measures = [
        CORRECT,
        *map(pass_at, shared_ks([run for _, run in runs])[-1:]),
        fast("1"),
        GEOMEAN,
        MEAN_REWARD,
    ]
    rows = [
        [
            _label(level, name, runs),
            Cell(f"{part.episodes:,}", "" if part.complete else "incomplete"),
            *(_cell(measure, part) for measure in measures),
        ]
        for level in levels
        for name, run in runs
        if (part := run.by_level.get(level))
    ]
    return _table("By level", ["Level", "Episodes", *(measure.label for measure in measures)], rows)


def turn_table(runs: Named) -> Table | None:
    """Correct, fast_1 and the speedup are as if every episode had ended after that turn."""
    rows = [
        [_label(f"Turn {number}", name, runs), *map(Cell, _turn_texts(run.by_turn[number - 1]))]
        for number in range(1, MAX_TURNS_SHOWN + 1)
        for name, run in runs
        if number <= len(run.by_turn)
    ]
    so_far = ["Correct so far", "fast_1 so far", "Geomean so far"]
    return _table(
        "By turn", ["Turn", "Episodes", *so_far, "Mean reward", "Mean tokens in", "Mean tokens out"], rows
    )


def stage_table(runs: Named) -> Table | None:
    """How many turns ended at each stage, and how many episodes got no further."""
    rows = [
        [
            _label(stage, name, runs),
            *(Cell(f"{hist.get(stage, 0):,}") for hist in (run.stage_hist_turns, run.stage_hist_furthest)),
        ]
        for stage in STAGE_RANK
        if any(stage in run.stage_hist_turns for _, run in runs)
        for name, run in runs
    ]
    return _table("By stage", ["Stage", "Turns", "Episodes that got no further"], rows)


def pass_table(runs: Named) -> Table | None:
    """None unless some run has several episodes on every task."""
    ks = sorted({k for _, run in runs for k in run.pass_at_k}, key=int)
    return _run_columns("pass@k", "k", [pass_at(k) for k in ks], runs) if len(ks) > 1 else None


def fast_p_table(runs: Named) -> Table | None:
    """None unless some kernel was timed."""
    if not any(run.median_speedup for _, run in runs):
        return None
    return _run_columns(
        "Correct and over p times as fast", "p", [fast(f"{p:g}") for p in FAST_P_THRESHOLDS], runs
    )


def _turn_texts(turn: TurnSummary) -> list[str]:
    tokens = (turn.usage.prompt_tokens, turn.usage.completion_tokens) if turn.usage else None
    return [
        f"{turn.episodes:,}",
        written(turn.solved_pct, "%"),
        written(turn.fast_1 and 100 * turn.fast_1, "%"),
        written(turn.geomean_speedup, "x"),
        written(turn.mean_reward, ""),
        *([f"{total / turn.episodes:,.0f}" for total in tokens] if tokens else [_NOT_MEASURED] * 2),
    ]


def _run_columns(title: str, corner: str, measures: list[Measure], runs: Named) -> Table | None:
    rows = [[Cell(measure.label), *(_cell(measure, run) for _, run in runs)] for measure in measures]
    return _table(
        title, [corner, *(name if run.complete else f"{name}, incomplete" for name, run in runs)], rows
    )


def _table(title: str, header: list[str], rows: list[list[Cell]]) -> Table | None:
    """Without the columns that nothing measured."""
    kept = [at for at in range(len(header)) if any(row[at].text != _NOT_MEASURED for row in rows)]
    return (
        Table(title, [header[at] for at in kept], [[row[at] for at in kept] for row in rows])
        if rows
        else None
    )


def _cell(measure: Measure, summary: Summary) -> Cell:
    return Cell(measure.text(summary), measure.interval(summary))


def _label(text: str, run_name: str, runs: Named) -> Cell:
    return Cell(text, run_name if len(runs) > 1 else "")


def _level_order(level: str) -> tuple[int, int, str]:
    """By rising difficulty where the names show it: easy before hard, and level2 before level10."""
    words = ["easy", "medium", "hard"]
    return words.index(level) if level in words else len(words), len(level), level
