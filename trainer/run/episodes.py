"""What was played: the records that training, scoring runs and reports share. Imports no torch.

The annotations also say what a log may hold: `trainer.episode_log` has pydantic check them as it reads.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from google.protobuf.json_format import MessageToDict
from pydantic import AfterValidator, Field, StrictBool, StrictInt

from kernel_env.details import detail_as_json, get_detail
from kernel_env.v1.env_pb2 import Observation
from kernel_env.v1.kernel_pb2 import KernelObservation
from kernel_env.v1.verdict_pb2 import Stage
from kernel_env.verdicts import stage_name
from trainer.run.judge import Judge, backend_of

DEFAULT_GAMMA = 0.5
# From the earliest failure to the full success.
STAGE_RANK = {stage_name(stage): stage for stage in Stage.values()}

ReturnKind = Literal["discounted", "best"]
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Tokens = Annotated[int, Field(strict=True, ge=0)]


def _known_stage(stage: str) -> str:
    if stage not in STAGE_RANK:
        raise ValueError(f"is the unknown stage {stage[:40]!r}")
    return stage


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens that a request read and wrote."""

    prompt_tokens: _Tokens = 0
    completion_tokens: _Tokens = 0
    # The part of `completion_tokens` that was thinking, if the endpoint says.
    reasoning_tokens: _Tokens | None = None

    @classmethod
    def total(cls, usages: Iterable["Usage | None"]) -> Self | None:
        """Their sum. None if any is unknown, since a partial sum would look like a cheap run."""
        every = list(usages)
        known = [usage for usage in every if usage]
        if not known or len(known) < len(every):
            return None
        thinking = [usage.reasoning_tokens for usage in known if usage.reasoning_tokens is not None]
        return cls(
            sum(usage.prompt_tokens for usage in known),
            sum(usage.completion_tokens for usage in known),
            sum(thinking) if thinking else None,
        )


@dataclass(frozen=True, slots=True)
class KernelBenchResult:
    """What KernelBench would say of a kernel."""

    correct: StrictBool
    speedup: Annotated[_Number, Field(ge=0)] | None = None


@dataclass(frozen=True, slots=True)
class LoggedTurn:
    """One reply of the model, and what the environment made of it."""

    completion: str = ""
    feedback: str = ""
    reward: _Number = 0.0
    reward_parts: dict[str, _Number] = field(default_factory=dict)
    correct: StrictBool = False
    truncated: StrictBool = False
    # Thinking that an endpoint sent apart from the completion.
    reasoning: str = ""
    # Why the reply ended, in the endpoint's own word.
    finish_reason: str = ""
    # Calls that the model made, as the endpoint sent them. No tool is offered, so none is run.
    tool_calls: tuple[Any, ...] = ()
    usage: Usage | None = None
    # From here to `gpu_id`: set by any environment that shows a `KernelObservation`.
    stage: Annotated[str, AfterValidator(_known_stage)] | None = None
    speedup: Annotated[_Number, Field(ge=0)] | None = None
    code: str = ""
    code_sha: str = ""
    suspicious: StrictBool = False
    gpu_id: str = ""
    # These two only under `--protocol kernelbench`. With a refusal, our own judge gave no stage.
    kernelbench: KernelBenchResult | None = None
    refusal: str = ""
    # The rest of the typed observation, as protobuf's JSON.
    detail: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_observation(
        cls, observation: Observation, completion: str, *, truncated: bool = False, **facts: Any
    ) -> Self:
        """The turn in which `completion` earned `observation`. `facts` are more fields, like `usage`."""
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
            **facts,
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
    discount: Annotated[_Number, Field(ge=0, le=1)] | None = None
    # The training step that played it.
    step: StrictInt | None = None
    # Its place in a scoring run, from 0.
    index: StrictInt | None = None
    # The model's window was full before the environment ended the episode.
    out_of_context: StrictBool = False
    # A fault that was not the model's. Such an episode is never scored.
    error: str | None = None
    # The task's, such as "level1" or "easy".
    difficulty: str = ""
    # Set in an environment that has an evaluator.
    judge: Judge | None = None
    # The model is known to have been trained on this task.
    trained_on: StrictBool = False
    # The system message before the prompt, if the environment gave one.
    system: str = ""
    # A kernel task's Python, which an export falls back on, and the modules beside it.
    task_source: str = ""
    task_modules: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_reset(
        cls, observation: Observation, environment: str, *, step: int | None = None, index: int | None = None
    ) -> Self:
        """An episode with no turn yet."""
        shown = get_detail(observation, KernelObservation)
        return cls(
            episode_id=observation.episode_id,
            environment=environment,
            task_id=observation.task_id,
            prompt=observation.text,
            system=observation.system,
            task_source=shown.task_source if shown else "",
            task_modules=dict(shown.task_modules) if shown else {},
            discount=observation.discount if observation.HasField("discount") else None,
            step=step,
            index=index,
        )

    def with_turn(self, turn: LoggedTurn) -> Self:
        """One turn longer. A verdict from another back end than the episode's judge is an error instead."""
        if self.judge and (backend := backend_of(turn.gpu_id)) not in ("", self.judge.backend):
            return self.with_error(f"the evaluator changed from {self.judge.backend} to {backend} mid-run")
        return replace(self, turns=(*self.turns, turn), error=turn.refusal or self.error)

    def with_error(self, error: str) -> Self:
        """Marked with a fault that was not the model's, so that it is not scored."""
        return replace(self, error=error)

    def without_text(self) -> Self:
        """A copy without prompts, replies and code. It holds all that a summary needs, in little memory."""
        turns = tuple(
            LoggedTurn(
                reward=turn.reward,
                correct=turn.correct,
                truncated=turn.truncated,
                usage=turn.usage,
                stage=turn.stage,
                speedup=turn.speedup,
                suspicious=turn.suspicious,
                gpu_id=turn.gpu_id,
                kernelbench=turn.kernelbench,
            )
            for turn in self.turns
        )
        return replace(self, prompt="", system="", task_source="", task_modules={}, turns=turns)

    @property
    def level(self) -> str:
        """The difficulty. Where none is logged, an id such as `level1/19_ReLU` shows it."""
        return self.difficulty or (found[0] if (found := re.match(r"level\d+(?=/)", self.task_id)) else "")

    @property
    def kernelbench(self) -> KernelBenchResult | None:
        """KernelBench's result for the first attempt, which is the only one that it allows."""
        return self.turns[0].kernelbench if self.turns else None

    @property
    def is_settled(self) -> bool:
        """It needs no second try: it has no error, or KernelBench scored a task that our judge refuses."""
        return self.error is None or self.kernelbench is not None

    @property
    def rewards(self) -> list[float]:
        """One for each turn."""
        return [turn.reward for turn in self.turns]

    def gamma(self, chosen: float | None = None, fallback: float = DEFAULT_GAMMA) -> float:
        """The user's choice, else the environment's, else `fallback`."""
        return next(gamma for gamma in (chosen, self.discount, fallback) if gamma is not None)

    @property
    def discounted_return(self) -> float:
        """Under the environment's discount, else the default one."""
        return episode_return(self.rewards, gamma=self.gamma())

    @property
    def correct(self) -> bool:
        """Some turn solved the task."""
        return any(turn.correct for turn in self.turns)

    @property
    def best_speedup(self) -> float | None:
        """Of its correct turns; None if none of them was timed."""
        return max((t.speedup for t in self.turns if t.correct and t.speedup is not None), default=None)

    def opening(self) -> list[dict[str, str]]:
        """The messages before the first reply: the system message, if there is one, and the prompt."""
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, {"role": "user", "content": self.prompt}]

    def messages(self) -> list[dict[str, str]]:
        """The conversation so far, for a chat template. It ends with the prompt or the last feedback."""
        messages = self.opening()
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


def count_unplayed(episodes: Iterable[Episode], planned: int) -> int:
    """How many of a scoring run's `planned` episodes are not among these."""
    return planned - len({e.index for e in episodes if e.index is not None and e.index < planned})


def environment_key(name: str) -> str:
    """How records spell an environment. Letter case counts only in an import path."""
    return name if ":" in name else name.lower()


def _verdict_fields(judged: KernelObservation) -> dict[str, Any]:
    verdict = judged.verdict
    # The feedback is not kept twice.
    rest = MessageToDict(verdict, preserving_proto_field_name=True)
    rest.pop("feedback", None)
    theirs = verdict.kernelbench
    result = KernelBenchResult(theirs.correct, theirs.speedup if theirs.HasField("speedup") else None)
    return {
        "stage": None if verdict.refusal else stage_name(verdict.stage),
        "speedup": verdict.speedup if verdict.HasField("speedup") else None,
        "code": judged.code,
        "code_sha": judged.code_sha,
        "suspicious": verdict.suspicious,
        "gpu_id": verdict.gpu_id,
        "kernelbench": result if verdict.HasField("kernelbench") else None,
        "refusal": verdict.refusal,
        "detail": {"verdict": rest},
    }
