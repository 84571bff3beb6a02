"""A run's summary, and the progress towards it, for a terminal."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from kernel_env_cli.progress import progress_bar
from trainer.report.overview import figures
from trainer.run.episodes import Episode
from trainer.summary import Summary

# Where there is no bar, as in a cluster job's log.
_PROGRESS_LINE_S = 10.0
_ERRORS_SHOWN = 10


def print_runs(summaries: Sequence[Summary], names: Sequence[str]) -> None:
    """A column for each run."""
    rows = [
        ["", *names],
        ["Episodes", *(f"{summary.episodes:,}" for summary in summaries)],
        ["Errors, not scored", *(f"{summary.errors:,}" for summary in summaries)],
        *([figure.label, *figure.values] for figure in figures(summaries)),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *values in rows:
        print(label.ljust(widths[0]), *map(str.rjust, values, widths[1:]), sep="  ")


@contextmanager
def watch_episodes(remaining: int) -> Iterator[Callable[[Episode], None]]:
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
