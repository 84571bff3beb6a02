"""A run's summary, and the progress towards it, for a terminal."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from kernel_env_cli.progress import progress_bar
from trainer.report import tables
from trainer.report.kernelbench import kernelbench_tables
from trainer.report.overview import figures
from trainer.report.tables import Cell, Table
from trainer.run.episodes import Episode

# Where there is no bar, as in a cluster job's log.
_PROGRESS_LINE_S = 10.0
_ERRORS_SHOWN = 10


def print_runs(runs: tables.Named, notices: Iterable[str]) -> None:
    """What judged, the headline figures with a column for each run, the tables, and last the notices."""
    summaries = [summary for _, summary in runs]
    for name, summary in runs:
        for judge in summary.judges:
            print(_printable(f"{name} was judged by {judge}"))
    headline = [
        [Cell("Episodes"), *(Cell(f"{summary.episodes:,}") for summary in summaries)],
        [Cell("Errors, not scored"), *(Cell(f"{summary.errors:,}") for summary in summaries)],
    ]
    for figure in figures(summaries):
        notes = [[each.interval, "incomplete" if each.incomplete else ""] for each in figure.readings]
        cells = [
            Cell(each.text, ", ".join(filter(None, note)))
            for each, note in zip(figure.readings, notes, strict=True)
        ]
        headline.append([Cell(figure.label), *cells])
    _print_table(Table("", ["(95% interval)", *(name for name, _ in runs)], headline))
    for make in (
        tables.pass_table,
        tables.fast_p_table,
        tables.level_table,
        tables.turn_table,
        tables.stage_table,
    ):
        if table := make(runs):
            print()
            _print_table(table)
    for table in kernelbench_tables(runs):
        print(f"\n{_printable(table.title)}")
        _print_table(table)
    for notice in notices:
        print(f"\n{_printable(notice)}")


def _print_table(table: Table) -> None:
    """Labels are set to the left and values to the right, each with its note in brackets after it."""
    columns = []
    for at, column in enumerate(zip(map(Cell, table.header), *table.rows, strict=True)):
        texts = [_printable(cell.text) for cell in column]
        notes = [f" ({_printable(cell.note)})" if cell.note else "" for cell in column]
        align, width, note_width = str.rjust if at else str.ljust, max(map(len, texts)), max(map(len, notes))
        columns.append(
            [align(text, width) + note.ljust(note_width) for text, note in zip(texts, notes, strict=True)]
        )
    for row in zip(*columns, strict=True):
        print("  ".join(row).rstrip())


def _printable(text: str) -> str:
    """Text from a log must not send control codes to the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


@contextmanager
def watch_episodes(remaining: int) -> Iterator[Callable[[Episode], None]]:
    """Yields a callback for each finished episode, which shows progress and the first errors."""
    seen: Counter[str] = Counter()
    last_line = time.monotonic()

    def tell(episode: Episode) -> None:
        nonlocal last_line
        advance()
        seen["errors" if episode.error else "correct" if episode.correct else "incorrect"] += 1
        if episode.error and seen["errors"] <= _ERRORS_SHOWN:
            print(f"{episode.task_id} is not scored: {episode.error}", file=sys.stderr)
        if not sys.stderr.isatty() and time.monotonic() - last_line >= _PROGRESS_LINE_S:
            last_line = time.monotonic()
            tally = f"{seen['correct']:,} correct, {seen['errors']:,} errors"
            print(f"{seen.total():,} of {remaining:,} episodes: {tally}", file=sys.stderr)

    with progress_bar("Episodes", remaining) as advance:
        yield tell
