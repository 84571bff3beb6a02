"""A training run's settings, from YAML and flags. Imports no torch, so that a mistake is refused at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from kernel_env.errors import SetupError
from kernel_env.service_options import ServiceOptions
from trainer.rl.contexts import ContextKind
from trainer.rl.credit import CreditKind
from trainer.run.episodes import environment_key
from trainer.typed_yaml import convert, parse_yaml, with_value


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """docs/training.md describes each field."""

    model: str = ""
    out: Path = Path("runs/train")
    resume: bool = False
    seed: int = 0

    environment: str = "kernel"
    task_ids: Sequence[str] = ()
    difficulty: str = ""
    max_turns: int | None = None
    env: str | None = None
    services: ServiceOptions = field(default_factory=ServiceOptions)
    retry_for_s: float | None = None

    steps: int = 100
    tasks_per_step: int = 4
    group_size: int = 8
    batch_size: int = 1
    learning_rate: float | None = None
    lora_rank: int = 0
    save_steps: int = 25
    credit: CreditKind = "discounted"
    gamma: float | None = None

    context: ContextKind = "stream"
    max_reply_tokens: int = 1024
    max_context_tokens: int | None = None
    mask_truncated_turns: bool = False
    temperature: float = 1.0
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    generation: Literal["auto", "transformers", "vllm"] = "auto"

    warm_start: Path | None = None
    warm_start_per_task: int = 4
    warm_start_epochs: float = 2.0
    warm_start_learning_rate: float | None = None

    processes: int = 1
    accelerate: Mapping[str, Any] = field(default_factory=dict)
    trl: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.model:
            raise SetupError("no model: give --model, or `model` in the config")
        object.__setattr__(self, "environment", environment_key(self.environment))
        for item in fields(self):
            value = getattr(self, item.name)
            may_be_zero = item.name in ("seed", "steps", "lora_rank", "gamma", "retry_for_s")
            if type(value) in (int, float) and not (0 < value < math.inf or (may_be_zero and value == 0)):
                raise SetupError(
                    f"{item.name} must be {'at least' if may_be_zero else 'above'} 0, not {value}"
                )
        if self.seed >= 2**31:
            raise SetupError(f"seed must be below 2^31, not {self.seed}")
        if (self.gamma or 0) > 1:
            raise SetupError(f"gamma must be from 0 to 1, not {self.gamma}")
        if self.group_size < 2:
            raise SetupError("group_size must be at least 2, since episodes are judged against their group")
        if not (self.steps or self.warm_start):
            raise SetupError("steps is 0 and there is no warm_start, so there is nothing to do")
        episodes, at_once = self.tasks_per_step * self.group_size, self.batch_size * self.processes
        if episodes % at_once:
            raise SetupError(
                f"tasks_per_step x group_size ({episodes}) must be a multiple of "
                f"batch_size x processes ({at_once})"
            )


def read_config(path: Path | None, overrides: Mapping[str, object] | None = None) -> TrainConfig:
    """An override such as `{"trl.beta": 0.1}` replaces one value inside a section."""
    try:
        settings = parse_yaml(path.read_text(encoding="utf-8-sig"), str(path)) if path else None
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 text: {error}") from error
    settings = {} if settings is None else settings
    for name, value in (overrides or {}).items():
        settings = with_value(settings, name.split("."), value)
    return convert(settings, TrainConfig, "")
