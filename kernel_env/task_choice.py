"""Which tasks a user asked for. The clients, the service and every command read a choice the same way."""

import random
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from kernel_env.errors import SetupError
from kernel_env.v1.env_pb2 import Split, TaskSummary

# One difficulty, such as "easy", or several: as a list, or as "easy,medium". Empty means any.
type Difficulties = str | Iterable[str]

_MAX_NAMED = 20


def level_difficulty(level: int | None) -> str:
    """The difficulty of a kernel task of this level."""
    return "" if level is None else f"level{level}"


def difficulty_names(difficulties: Difficulties) -> tuple[str, ...]:
    """Each name once, sorted and in lower case, so that equal choices compare equal."""
    text = difficulties if isinstance(difficulties, str) else ",".join(difficulties)
    return tuple(sorted({name.strip().lower() for name in text.split(",")} - {""}))


def join_difficulties(difficulties: Difficulties) -> str:
    """The form that requests and settings hold, such as "easy,medium"."""
    return ",".join(difficulty_names(difficulties))


def why_unknown(wanted: Iterable[str], known: Collection[str]) -> str | None:
    """Names a wanted difficulty that no task has. Passing over it would hide a typing mistake."""
    unknown = next((name for name in wanted if name not in known), None)
    if unknown is None:
        return None
    choices = ", ".join(sorted(known)[:_MAX_NAMED])
    hint = f"the difficulties are {choices}" if choices else "these tasks have none"
    return f"no task has the difficulty {unknown[:100]!r}; {hint}"


@dataclass(frozen=True, kw_only=True)
class TaskChoice:
    """Filters for a listing of tasks. A task must pass all of them."""

    difficulty: Difficulties = ""
    # "train" or "eval". None or "" keeps both.
    split: str | None = None
    # Text that the id must contain, in any letter case.
    match: str = ""
    # How many of the remaining tasks to keep, drawn by `seed`. None keeps all.
    sample: int | None = None
    seed: int = 0

    def of(self, tasks: Sequence[TaskSummary]) -> list[TaskSummary]:
        """The chosen tasks, in their own order. Raises `SetupError` if there are none."""
        split, match = (self.split or "").lower(), self.match.lower()
        if split not in ("", "train", "eval"):
            raise SetupError(f"the split must be train or eval, not {self.split!r}")
        wanted = difficulty_names(self.difficulty)
        if why := why_unknown(wanted, difficulty_names({task.difficulty for task in tasks})):
            raise SetupError(why)
        kept = [
            task
            for task in tasks
            if (not wanted or set(wanted).intersection(difficulty_names(task.difficulty)))
            and (not split or split_name(task.split) == split)
            and match in task.id.lower()
        ]
        if not kept:
            raise SetupError(f"the filters leave none of the {len(tasks)} tasks")
        if self.sample is None or self.sample >= len(kept):
            return kept
        drawn = random.Random(self.seed).sample(range(len(kept)), self.sample)
        return [kept[index] for index in sorted(drawn)]


def split_name(split: Split.ValueType) -> str:
    """The split as users write it: "train" or "eval"."""
    return Split.Name(split).removeprefix("SPLIT_").lower()
