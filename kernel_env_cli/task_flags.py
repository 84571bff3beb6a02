"""The flags that choose tasks. Each means the same in every command."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

TaskIds = Annotated[list[str] | None, Option("--task", metavar="ID", help="Only this task. May be repeated.")]
Levels = Annotated[list[int] | None, Option("--level", metavar="N", help="Only this level. May be repeated.")]
DifficultyNames = Annotated[
    list[str] | None,
    Option("--difficulty", metavar="NAME", help="Only this one, such as easy or level1. May be repeated."),
]
SplitName = Annotated[str, Option("--split", metavar="train|eval", help="Only this split. [default: both]")]
Match = Annotated[
    str, Option("--match", metavar="TEXT", help="Only ids that contain this text, in any letter case.")
]
Sample = Annotated[
    int | None, Option("--sample", metavar="N", min=1, help="Only this many, drawn at random.")
]


def chosen_difficulty(levels: Sequence[int] | None, names: Sequence[str] | None) -> str:
    """All that --level and --difficulty ask for: `--level 2` is short for `--difficulty level2`."""
    from kernel_env.task_choice import join_difficulties, level_difficulty

    return join_difficulties([*map(level_difficulty, levels or ()), *(names or ())])
