"""Tables that put a score on KernelBench's terms beside ours."""

from collections.abc import Callable

from trainer.report.overview import count, written
from trainer.report.tables import Cell, Named, Table
from trainer.run.kernelbench import THRESHOLDS, Score, SideBySide


def kernelbench_tables(runs: Named) -> list[Table]:
    """One for each run under `--protocol kernelbench`, and for each of its levels if it has several."""
    tables = []
    for name, run in runs:
        if run.kernelbench is None:
            continue
        levels = run.kernelbench.by_level if len(run.kernelbench.by_level) > 1 else {}
        for part, both in {"all tasks": run.kernelbench, **levels}.items():
            title = f"{name}, {part}: {count(both.episodes, 'episode')}{', incomplete' * bool(both.missing)}"
            tables.append(Table(title, ["On the terms of", "KernelBench", "kernel-env"], _rows(both)))
    return tables


def _rows(both: SideBySide) -> list[list[Cell]]:
    def row(label: str, cell: Callable[[Score], Cell]) -> list[Cell]:
        return [Cell(label), cell(both.theirs), cell(both.ours)]

    def fast_row(p: str) -> list[Cell]:
        return row(f"fast_{p}", lambda score: _share(score.fast_p.get(p), score, f"fast_{p}", 100))

    rows = [row("Correct", lambda score: _share(score.correct_pct, score, "correct_pct", 1))]
    if both.theirs.geomean_speedup or both.ours.geomean_speedup:
        # fast_0 is the same as Correct.
        rows += [fast_row(f"{p:g}") for p in THRESHOLDS if p]
        rows.append(row("Geomean speedup", lambda score: Cell(written(score.geomean_speedup, "x"))))
    return [*rows, [Cell("Correct only here"), Cell(f"{both.only_theirs:,}"), Cell(f"{both.only_ours:,}")]]


def _share(value: float | None, score: Score, name: str, scale: int) -> Cell:
    interval = " to ".join(f"{scale * end:.1f}" for end in score.intervals.get(name, ()))
    return Cell(written(None if value is None else scale * value, "%"), interval)
