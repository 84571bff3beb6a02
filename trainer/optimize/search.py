"""Decides what each attempt is shown, and keeps the correct kernels.

Each attempt is an episode of one turn. So no line of attempts waits for another, a prompt does not grow with
the length of the search, and a search that is killed loses only the replies under way.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from itertools import count

from jinja2 import Environment, StrictUndefined

from kernel_env.replies import fenced
from trainer.run.episodes import Episode, LoggedTurn

_JINJA = Environment(undefined=StrictUndefined, trim_blocks=True)
_JINJA.filters["fenced"] = fenced
_FOLLOW_UP = _JINJA.from_string(files(__package__).joinpath("follow_up.md.jinja").read_text(encoding="utf-8"))


class Search:
    """`note` each logged attempt, then play those of `planned`, each with its prompt from `going_on`."""

    def __init__(self, lines: int, rejected: set[str]) -> None:
        # The digests of kernels that passed once and failed later.
        self.rejected = rejected
        # Attempts that the model is answerable for, and those that met a fault.
        self.turns = self.errors = 0
        self._next_index = 0
        # By the code's digest, the first attempt that found each correct kernel.
        self._correct: dict[str, Episode] = {}
        # The last attempt of each line that is not at work, and of each that is, by the new attempt's index.
        self._resting: deque[LoggedTurn | None] = deque(maxlen=lines)
        self._working: dict[int | None, LoggedTurn | None] = {}

    def ranked(self) -> list[Episode]:
        """The attempts that gave a correct kernel, the fastest first."""
        kept = (episode for sha, episode in self._correct.items() if sha not in self.rejected)
        return sorted(kept, key=lambda episode: -(episode.best_speedup or 0))

    @property
    def best(self) -> Episode | None:
        """The attempt with the fastest correct kernel."""
        return next(iter(self.ranked()), None)

    def note(self, episode: Episode) -> None:
        """Takes in a finished attempt, which frees its line."""
        before = self._working.pop(episode.index, None)
        self._next_index = max(self._next_index, (episode.index or 0) + 1)
        if episode.error is not None:
            self.errors += 1
            self._resting.append(before)
            return
        self.turns += 1
        # An attempt with no turn did not fit the model's window, so its line drops what it was shown.
        self._resting.append(episode.turns[0] if episode.turns else None)
        if episode.correct:
            self._correct.setdefault(episode.turns[0].code_sha, episode)

    def planned(self, task_id: str, budget: int | None) -> Iterator[tuple[int, str]]:
        """The index and the task of each attempt that `budget`, for the whole search, still allows."""
        for _ in count() if budget is None else range(budget - self.turns):
            if self.is_settled:
                return
            index, self._next_index = self._next_index, self._next_index + 1
            self._working[index] = self._resting.popleft() if self._resting else None
            yield index, task_id

    @property
    def is_settled(self) -> bool:
        """Where nothing is timed, no kernel can beat the first correct one."""
        return self.best is not None and self.best.best_speedup is None

    def going_on(self, episode: Episode) -> Episode:
        """A new attempt, whose prompt also shows the best kernel so far and its own line's last attempt."""
        best, last = self.best and self.best.turns[0], self._working.get(episode.index)
        if best and last and last.code_sha == best.code_sha:
            last = None
        if last and last.truncated:
            last = replace(last, code="")
        if not (episode.prompt and (best or last)):
            return episode
        return replace(
            episode, prompt=_FOLLOW_UP.render(prompt=episode.prompt.rstrip(), best=best, last=last)
        )
