"""What an environment is. The service does the rest: ids, splits, draws, turns, repeats and storage."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from google.protobuf.message import Message

from env_service.options import EnvOptions
from env_service.rubrics import identify_rubric
from kernel_env.evaluator import Evaluator
from kernel_env.v1.env_pb2 import Observation, Reply


@dataclass(frozen=True)
class Setup:
    """What an environment is built from. Its constructor raises ValueError for what it can't use."""

    # The paths meant for this environment. With none, it offers the tasks that it ships with.
    tasks: tuple[Path, ...] = ()
    # For `load_rubric`. None is the environment's default.
    rubric: str | None = None
    options: EnvOptions = field(default_factory=EnvOptions)
    evaluator: Evaluator | None = None


@dataclass(frozen=True, slots=True)
class TaskEntry:
    """A task that an environment offers. Users filter by `difficulty`, which is any name without a comma."""

    id: str
    difficulty: str = ""


@dataclass(frozen=True, slots=True)
class Turn:
    """Which turn of which task is being played."""

    task_id: str
    # The turn being played, from 1. It is 0 at a reset.
    number: int
    max_turns: int
    # At a reset, the task that the client brought, if it did. Keep it in the state for later turns.
    task_source: str = ""


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a reset or a step shows."""

    # For the model: the prompt, then the feedback.
    text: str
    # The environment's own observation message.
    detail: Message | None = None
    # Each rubric part's score. The reward is their sum.
    scores: Mapping[str, float] = field(default_factory=dict)
    correct: bool = False
    # Ends the episode before its last turn.
    done: bool = False
    # More fields for this turn's line in the event log.
    log: Mapping[str, str | float | bool | None] = field(default_factory=dict)
    # At a reset, the system message that goes before the prompt.
    system: str = ""

    @property
    def reward(self) -> float:
        # Rounded, so that 0.3 - 0.2 is 0.1.
        return round(float(sum(self.scores.values())), 12)


class Environment[StateT: Message, ActionT: Message](ABC):
    """One object plays all episodes, so whatever an episode must remember goes in its `state` message.

    `reset` and `step` change `state` in place, and the service stores it with the turn. If they raise or are
    cancelled, the change is dropped and no turn is used. They raise `StatusError` for a fault that is not
    the model's. They run on the event loop, so slow work belongs in a thread.
    """

    name: ClassVar[str]
    default_max_turns: ClassVar[int]
    # The default gamma of a return. Below 1, early small rewards can outweigh a late large one.
    # None leaves it to the trainer, and suits an environment in which each turn is a whole attempt.
    discount: ClassVar[float | None] = 1.0
    # The name that `rubric_name` gives when the operator chose no rubric.
    default_rubric: ClassVar[str] = "default"
    needs_evaluator: ClassVar[bool] = False
    # Whether a reset may bring a task of its own, in `Turn.task_source`.
    takes_task_source: ClassVar[bool] = False
    # Whether it words its observations by the templates in its options.
    takes_templates: ClassVar[bool] = False
    # Stored, so later releases must be able to read it. Clients see only what `show_state` gives.
    state_type: type[StateT]
    # The typed action that `step` takes beside a raw `Reply`.
    action_type: type[ActionT] | None = None

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @property
    def rubric_name(self) -> str:
        """The name or import path to pass to `load_rubric`."""
        return self.setup.rubric or self.default_rubric

    def describe_rubric(self) -> str:
        """Stored with each episode. After a restart, a step is refused if this has changed. Called once."""
        return identify_rubric(self.rubric_name)

    def usual_turns(self) -> int:
        """An episode's turns, where neither the client nor the operator names a number."""
        return self.default_max_turns

    @classmethod
    def claims(cls, path: Path) -> bool:
        """Whether this path holds tasks in a format that is this environment's own."""
        return False

    @abstractmethod
    def tasks(self) -> Iterable[TaskEntry]:
        """The tasks to list and to draw from. Called once."""

    def has_unlisted_task(self, task_id: str) -> bool:
        """Whether a reset may name this id, which `tasks` does not list. May raise its own NOT_FOUND."""
        return False

    async def is_drawable(self, task_id: str) -> bool:
        """Whether a draw may give this task. Raise on a passing fault, so that a seed keeps its task."""
        return True

    @abstractmethod
    async def reset(self, turn: Turn, state: StateT) -> Outcome:
        """Starts an episode on a known task, or on the client's own. `state` is empty."""

    @abstractmethod
    async def step(self, turn: Turn, state: StateT, action: Reply | ActionT) -> Outcome:
        """Plays one turn. A `Reply` is as sampled: `kernel_env.replies.answer_text` reads it."""

    def show_state(self, state: StateT) -> Message | None:
        """What GetState tells a client, which must give no answer away."""
        return None

    def shrink(self, observation: Observation) -> None:
        """Removes from an observation, before it is stored, what `restore` can put back."""
        return

    def restore(self, observation: Observation, state: StateT) -> None:
        """Undoes `shrink` when a call is repeated. `state` is the episode's latest, so it may be later."""
        return

    async def close(self) -> None:
        """Frees what the environment holds, when the service stops."""
        return
