"""What a scoring run needs of a model, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from trainer.run.episodes import Usage

Messages = Sequence[Mapping[str, str]]


@dataclass(frozen=True)
class Completion:
    """A model's reply. `LoggedTurn` describes the fields that it shares."""

    text: str
    truncated: bool = False
    # Thinking that came apart from the text. The environment never sees it.
    reasoning: str = ""
    finish_reason: str = ""
    tool_calls: tuple[Any, ...] = ()
    usage: Usage | None = None


class ModelError(Exception):
    """No whole reply came. Except for `WindowFull`, the episode is then not scored."""


class ModelDown(ModelError):
    """No reply came, and other episodes will likely get none either."""


class WindowFull(ModelError):
    """The conversation does not fit the model's window. That is the model's failure, and is scored."""


class Model(ABC):
    """Call `load`, then use it in an `async with`."""

    def load(self) -> None:  # noqa: B027 - an endpoint has nothing to load
        """Does what is slow and blocks, once every cheap check has passed."""

    @abstractmethod
    async def complete(self, messages: Messages) -> Completion:
        """The next reply. Many episodes call this at once."""

    @contextmanager
    def episode(self) -> Iterator[None]:
        """Held for the length of each episode, so that a model that batches knows whom to wait for."""
        yield

    async def __aenter__(self) -> Self:
        return self

    @abstractmethod
    async def __aexit__(self, *exception: object) -> None: ...
