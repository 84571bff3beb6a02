"""A training run's settings, from YAML and flags. Imports no torch, so that a mistake is refused at once."""

import difflib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

import yaml

from kernel_env.errors import SetupError
from kernel_env.service_options import ServiceOptions
from trainer.contexts import ContextKind
from trainer.credit import CreditKind
from trainer.episodes import environment_key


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
    settings = parse_yaml(path.read_text(encoding="utf-8-sig"), str(path)) if path else None
    settings = {} if settings is None else settings
    for name, value in (overrides or {}).items():
        settings = _with_value(settings, name.split("."), value)
    return convert(settings, TrainConfig, "")


def parse_yaml(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise SetupError(f"{source} is not valid YAML: {error}") from error


def unknown_setting(name: object, known: Sequence[str], section: str = "") -> SetupError:
    hints = "".join(f"; did you mean {hint}?" for hint in difflib.get_close_matches(str(name), known, n=1))
    return SetupError(f"unknown setting {section}{name}{hints}")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.YAMLError(f"{name} is given twice, again on line {key.start_mark.line + 1}")
            seen.add(name)
        return super().construct_mapping(node, deep)


# YAML 1.1 takes `1e-5`, the way that everyone writes a learning rate, for a string.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+\.?[0-9]*[eE][-+]?[0-9]+$"), None
)


def _with_value(section: object, names: list[str], value: object) -> object:
    if not names:
        return value
    if not isinstance(section, dict | None):
        raise SetupError(f"can't set {'.'.join(names)} inside {section!r:.60}, which is not a mapping")
    section = section or {}
    return section | {names[0]: _with_value(section.get(names[0]), names[1:], value)}


def convert(value: Any, kind: Any, name: str) -> Any:
    """`value` as the annotation `kind` wants it."""
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        kinds = {item.name: item.type for item in fields(kind)}
        section = f"{name}." if name else ""
        for key in value.keys() - kinds.keys():
            raise unknown_setting(key, list(kinds), section)
        # A key with nothing after it keeps its default.
        given = {key: item for key, item in value.items() if item is not None}
        return kind(**{key: convert(item, kinds[key], section + key) for key, item in given.items()})
    options = [option for option in _options(kind) if option is not NoneType]
    for option in options:
        origin = get_origin(option)
        if origin is Literal and str(value).lower() in get_args(option):
            return str(value).lower()
        if origin is Sequence and isinstance(value, list | tuple | str):
            items = [value] if isinstance(value, str) else value
            return tuple(convert(item, get_args(option)[0], name) for item in items)
        if option is Path and isinstance(value, str | Path):
            return Path(value).expanduser()
        if (option, type(value)) in ((float, int), (str, int)):
            return option(value)
        if type(value) is (dict if origin is Mapping else option):
            return value
    wanted = " or ".join(dict.fromkeys(map(_describe, options)))
    got = type(value).__name__ if isinstance(value, list | dict) else f"{value!r:.60}"
    raise SetupError(f"{name or 'the config'} must be {wanted}, not {got}")


def _options(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if isinstance(kind, UnionType) else (kind,)


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return f"one of {', '.join(get_args(kind))}"
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text", Path: "a path"}
    return "a list" if get_origin(kind) is Sequence else words.get(kind, "a mapping")
