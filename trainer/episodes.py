"""What was played: the records that training, baseline runs and reports share. Imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from google.protobuf.json_format import MessageToDict

from kernel_env.v1.env_pb2 import Observation
from kernel_env.v1.verdict_pb2 import Stage
from kernel_env.verdicts import stage_name

DEFAULT_GAMMA = 0.5
ReturnKind = Literal["discounted", "best"]


@dataclass(frozen=True, slots=True)
class Turn:
    """One reply of the model, and what the environment made of it."""

    completion: str = ""
    feedback: str = ""
    reward: float = 0.0
    reward_parts: Mapping[str, float] = field(default_factory=dict)
    correct: bool = False
    truncated: bool = False
    # Thinking that an endpoint sent apart from the completion.
    reasoning: str = ""
    # From here to `gpu_id`: set by any environment whose observation holds a verdict.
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
        detail = _typed_detail(observation)
        verdict = detail.get("verdict", {})
        verdict.pop("feedback", None)
        stage = verdict.pop("stage", None)
        return cls(
            completion=completion,
            feedback=observation.text,
            reward=observation.reward,
            reward_parts={part.name: part.score for part in observation.reward_parts},
            correct=observation.correct,
            truncated=detail.pop("truncated", truncated),
            reasoning=reasoning,
            stage=stage_name(Stage.Value(stage)) if stage else None,
            speedup=verdict.pop("speedup", None),
            code=detail.pop("code", ""),
            code_sha=detail.pop("code_sha", ""),
            suspicious=verdict.pop("suspicious", False),
            gpu_id=verdict.pop("gpu_id", ""),
            detail=detail,
        )


@dataclass(frozen=True, slots=True)
class Episode:
    """One attempt at one task."""

    episode_id: str = ""
    environment: str = ""
    task_id: str = ""
    prompt: str = ""
    turns: tuple[Turn, ...] = ()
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
            step=step,
            index=index,
        )

    def with_turn(self, turn: Turn) -> Self:
        return replace(self, turns=(*self.turns, turn))

    def with_error(self, error: str) -> Self:
        return replace(self, error=error)

    @property
    def rewards(self) -> list[float]:
        return [turn.reward for turn in self.turns]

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


def _typed_detail(observation: Observation) -> dict[str, Any]:
    name = observation.WhichOneof("detail")
    return MessageToDict(getattr(observation, name), preserving_proto_field_name=True) if name else {}
