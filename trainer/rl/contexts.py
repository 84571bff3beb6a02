"""Two ways to hold an episode as tokens, each within the model's window."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from kernel_env.replies import strip_thinking
from trainer.chat import ChatFormat, Message, assistant, user
from trainer.run.episodes import Episode

ContextKind = Literal["stream", "turns"]
# The turn of a token that the model did not sample.
FEEDBACK = -1

_Logprobs = Sequence[float] | None
_Choices = Sequence[list[int]] | None


@dataclass(frozen=True)
class Sampled:
    """A reply's ids, and what the sampler says about each of them, if it says anything."""

    ids: list[int]
    logprobs: list[float] | None = None
    # The tokens that `top_k`, `top_p` and `min_p` left to choose from. TRL calls them the sampling mask.
    choices: list[list[int]] | None = None


@dataclass
class Sample:
    """One row of a training batch. The lists that follow the prompt are equally long."""

    prompt_ids: list[int]
    completion_ids: list[int] = field(default_factory=list)
    # For each token, the turn that sampled it, from 0.
    turns: list[int] = field(default_factory=list)
    # As the sampler reported them, else 0.
    logprobs: list[float] = field(default_factory=list)
    # As the sampler reported them, else None.
    choices: list[list[int] | None] = field(default_factory=list)

    def extend(
        self, ids: Sequence[int], turn: int, logprobs: _Logprobs = None, choices: _Choices = None
    ) -> None:
        """Appends tokens that `turn` sampled, or feedback if it is FEEDBACK."""
        self.completion_ids += ids
        self.turns += [turn] * len(ids)
        self.logprobs += [0.0] * len(ids) if logprobs is None else logprobs[: len(ids)]
        self.choices += [None] * len(ids) if choices is None else choices[: len(ids)]

    def sampling_mask(self) -> list[list[int]]:
        """`choices` as TRL takes them. A token that was not sampled is its own only choice."""
        return [among or [token] for token, among in zip(self.completion_ids, self.choices, strict=True)]


def empty_sample() -> Sample:
    """A row with nothing to train on."""
    return Sample([0], [0], [FEEDBACK], [0.0], [None])


class Context(Protocol):
    """Turns a growing episode into prompts for the model, and into rows to train on."""

    samples: list[Sample]

    def next_prompt(self, episode: Episode) -> list[int] | None:
        """The ids from which to sample the episode's next reply; None if they leave no room for it."""

    def add_reply(self, ids: Sequence[int], logprobs: _Logprobs = None, choices: _Choices = None) -> None:
        """Takes what was sampled from the last `next_prompt`."""


class TokenStream:
    """One sample an episode: the ids as they were sampled, never tokenised again, and feedback between."""

    def __init__(self, chat: ChatFormat, max_prompt_tokens: int) -> None:
        self.samples: list[Sample] = []
        self._chat = chat
        self._max_prompt_tokens = max_prompt_tokens
        # Feedback joins the sample only once a reply follows it. At the end it would get no gradient.
        self._pending: list[int] = []
        self._turn = 0

    def next_prompt(self, episode: Episode) -> list[int] | None:
        if self.samples:
            so_far = self.samples[0].prompt_ids + self.samples[0].completion_ids
            self._pending = self._chat.feedback_ids(episode.turns[-1].feedback, after=so_far[-1])
        else:
            so_far, self._pending = [], self._chat.prompt_ids(episode.opening())
        ids = so_far + self._pending
        return ids if len(ids) <= self._max_prompt_tokens else None

    def add_reply(self, ids: Sequence[int], logprobs: _Logprobs = None, choices: _Choices = None) -> None:
        if self.samples:
            self.samples[0].extend(self._pending, FEEDBACK)
        else:
            self.samples.append(Sample(self._pending))
        self.samples[0].extend(ids, self._turn, logprobs, choices)
        self._turn += 1


class TurnSamples:
    """One sample a turn. Earlier thinking is dropped, and then the oldest turns until the rest fits."""

    def __init__(self, chat: ChatFormat, max_prompt_tokens: int) -> None:
        self.samples: list[Sample] = []
        self._chat = chat
        self._max_prompt_tokens = max_prompt_tokens
        self._prompt: list[int] = []
        self._first_shown = 0

    def next_prompt(self, episode: Episode) -> list[int] | None:
        # The task and the last turn always stay.
        while self._first_shown < max(len(episode.turns), 1):
            messages: list[Message] = [*episode.opening()]
            for turn in episode.turns[self._first_shown :]:
                answer = strip_thinking(turn.completion)
                # The blank line that follows thinking goes with it.
                answer = answer if answer == turn.completion else answer.lstrip("\n")
                messages += [assistant(answer), user(turn.feedback)]
            self._prompt = self._chat.prompt_ids(messages)
            if len(self._prompt) <= self._max_prompt_tokens:
                return self._prompt
            self._first_shown += 1
        return None

    def add_reply(self, ids: Sequence[int], logprobs: _Logprobs = None, choices: _Choices = None) -> None:
        sample = Sample(self._prompt)
        sample.extend(ids, len(self.samples), logprobs, choices)
        self.samples.append(sample)


def new_context(kind: ContextKind, chat: ChatFormat, max_prompt_tokens: int) -> Context:
    """An empty context, for one episode."""
    return TokenStream(chat, max_prompt_tokens) if kind == "stream" else TurnSamples(chat, max_prompt_tokens)
