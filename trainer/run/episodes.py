"""What was played: the records that training, baseline runs and reports share. Imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from google.protobuf.json_format import MessageToDict

from kernel_env.details import detail_as_json, get_detail
from kernel_env.v1.env_pb2 import Observation
from kernel_env.v1.kernel_pb2 import KernelObservation
from kernel_env.verdicts import stage_name

DEFAULT_GAMMA = 0.5
ReturnKind = Literal["discounted", "best"]


@dataclass(frozen=True, slots=True)
class LoggedTurn:
    """One reply of the model, and what the environment made of it."""

    completion: str = ""
    feedback: str = ""
    reward: float = 0.0
    reward_parts: Mapping[str, float] = field(default_factory=dict)
    correct: bool = False
    truncated: bool = False
    # Thinking that an endpoint sent apart from the completion.
    reasoning: str = ""
    # From here to `gpu_id`: set by any environment that shows a `KernelObservation`.
    stage: str | None = None
    speedup: float | None = None
    code: str = ""
    code_sha: str = ""
    suspicious: bool = False
    gpu_id: str = ""
    # The rest of the typed observation, as protobuf's JSON.
    detail: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def from_observation(
        cls, observation: Observation, completion: str, *, truncated: bool = False, reasoning: str = ""
    ) -> Self:
        """The turn in which `completion` earned `observation`."""
        judged = get_detail(observation, KernelObservation)
        typed: dict[str, Any] = (
            {"detail": detail_as_json(observation)} if judged is None else _verdict_fields(judged)
        )
        return cls(
            completion=completion,
            feedback=observation.text,
            reward=observation.reward,
            reward_parts={part.name: part.score for part in observation.reward_parts},
            correct=observation.correct,
            truncated=truncated or (judged is not None and judged.truncated),
            reasoning=reasoning,
            **typed,
        )


@dataclass(frozen=True, slots=True)
class Episode:
    """One attempt at one task."""

    episode_id: str = ""
    environment: str = ""
    task_id: str = ""
    prompt: str = ""
    turns: tuple[LoggedTurn, ...] = ()
    # The gamma that the environment stated, if any.
    discount: float | None = None
    # The training step that played it.
    step: int | None = None
    # Its place in a baseline run, from 0.
    index: int | None = None
    # The model's window was full before the environment ended the episode.
    out_of_context: bool = False
    # A fault that was not the model's. Such an episode is never scored.
    error: str | None = None

    @classmethod
    def from_reset(
        cls, observation: Observation, environment: str, *, step: int | None = None, index: int | None = None
    ) -> Self:
        """An episode with no turn yet."""
        return cls(
            episode_id=observation.episode_id,
            environment=environment,
            task_id=observation.task_id,
            prompt=observation.text,
            discount=observation.discount if observation.HasField("discount") else None,
            step=step,
            index=index,
        )

    def with_turn(self, turn: LoggedTurn) -> Self:
        return replace(self, turns=(*self.turns, turn))

    def with_error(self, error: str) -> Self:
        return replace(self, error=error)

    def without_text(self) -> Self:
        """All that figures need, in little memory."""
        turns = tuple(
            LoggedTurn(
                reward=turn.reward,
                correct=turn.correct,
                truncated=turn.truncated,
                stage=turn.stage,
                speedup=turn.speedup,
                suspicious=turn.suspicious,
                gpu_id=turn.gpu_id,
            )
            for turn in self.turns
        )
        return replace(self, prompt="", turns=turns)

    @property
    def rewards(self) -> list[float]:
        return [turn.reward for turn in self.turns]

    def gamma(self, chosen: float | None = None, fallback: float = DEFAULT_GAMMA) -> float:
        """The user's choice, else the environment's, else `fallback`."""
        return next(gamma for gamma in (chosen, self.discount, fallback) if gamma is not None)

    @property
    def discounted_return(self) -> float:
        return episode_return(self.rewards, gamma=self.gamma())

    @property
    def correct(self) -> bool:
        return any(turn.correct for turn in self.turns)

    @property
    def best_speedup(self) -> float | None:
        """Of its correct turns; None if none of them was timed."""
        return max((t.speedup for t in self.turns if t.correct and t.speedup is not None), default=None)

    def messages(self) -> list[dict[str, str]]:
        """The conversation so far, for a chat template. It ends with the prompt or the last feedback."""
        messages = [{"role": "user", "content": self.prompt}]
        for turn in self.turns:
            messages.append({"role": "assistant", "content": turn.completion})
            messages.append({"role": "user", "content": turn.feedback})
        return messages


def episode_return(
    rewards: Sequence[float], kind: ReturnKind = "discounted", gamma: float = DEFAULT_GAMMA
) -> float:
    """`discounted` is the sum of gamma^t x reward, and `best` the maximum. No turns give 0."""
    if kind == "best":
        return max(rewards, default=0.0)
    if kind == "discounted":
        return sum((gamma**t * reward for t, reward in enumerate(rewards)), 0.0)
    raise ValueError(f"unknown episode return {kind!r}: use 'discounted' or 'best'")


def environment_key(name: str) -> str:
    """How records spell an environment. Letter case counts only in an import path."""
    return name if ":" in name else name.lower()


def _verdict_fields(judged: KernelObservation) -> dict[str, Any]:
    verdict = judged.verdict
    # The feedback is not kept twice.
    rest = MessageToDict(verdict, preserving_proto_field_name=True)
    rest.pop("feedback", None)
    return {
        "stage": stage_name(verdict.stage),
        "speedup": verdict.speedup if verdict.HasField("speedup") else None,
        "code": judged.code,
        "code_sha": judged.code_sha,
        "suspicious": verdict.suspicious,
        "gpu_id": verdict.gpu_id,
        "detail": {"verdict": rest},
    }
