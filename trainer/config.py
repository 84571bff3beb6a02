"""A training run's settings, from YAML and flags. Imports no torch, so that a mistake is refused at once."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic.dataclasses import dataclass

from kernel_env.errors import SetupError
from kernel_env.service_options import ServiceOptions
from kernel_env.task_choice import join_difficulties
from trainer.rl.contexts import ContextKind
from trainer.rl.credit import CreditKind
from trainer.run.episodes import environment_key
from trainer.run.validation import first_problem, unknown_setting


def _refuse_bool(value: object) -> object:
    """pydantic would take YAML's `yes` for the number 1."""
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


def _services_named(names: Sequence[str]) -> tuple[str, ...]:
    """As transformers spells them, where "none" stands for an empty list."""
    return tuple(name for name in dict.fromkeys(name.strip().lower() for name in names) if name != "none")


_NOT_BOOL = BeforeValidator(_refuse_bool)
_ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)

_Count = Annotated[int, Field(ge=0), _NOT_BOOL]
_Size = Annotated[int, Field(gt=0), _NOT_BOOL]
_Positive = Annotated[float, Field(gt=0), _NOT_BOOL]
_Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser())]
_Names = Annotated[Sequence[str], _ONE_OR_MANY, AfterValidator(tuple)]


@dataclass(
    frozen=True,
    kw_only=True,
    config=ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True),
)
class TrainConfig:
    """docs/training.md describes each field. A bad value raises `SetupError`, which names the field."""

    model: str = ""
    out: _Folder = Path("runs/train")
    resume: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**31), _NOT_BOOL] = 0

    environment: Annotated[str, AfterValidator(environment_key)] = "kernel"
    task_ids: _Names = ()
    difficulty: Annotated[
        str,
        BeforeValidator(lambda value: join_difficulties(map(str, value)) if _is_list(value) else value),
    ] = ""
    match: str = ""
    sample: _Size | None = None
    max_turns: _Size | None = None
    env: str | None = None
    services: ServiceOptions = field(default_factory=ServiceOptions)
    retry_for_s: Annotated[float, Field(ge=0), _NOT_BOOL] | None = None

    steps: _Count = 100
    tasks_per_step: _Size = 4
    group_size: _Size = 8
    batch_size: _Size = 1
    learning_rate: _Positive | None = None
    lora_rank: _Count = 0
    save_steps: _Size = 25
    eval_steps: _Count = 0
    eval_episodes: _Size = 64
    skip_flat_after: _Count = 0
    skip_flat_steps: _Size = 50
    report_to: Annotated[_Names, AfterValidator(_services_named)] = ()
    credit: Annotated[CreditKind, _ANY_CASE] = "discounted"
    gamma: Annotated[float, Field(ge=0, le=1), _NOT_BOOL] | None = None

    context: Annotated[ContextKind, _ANY_CASE] = "stream"
    max_reply_tokens: _Size = 1024
    max_context_tokens: _Size | None = None
    mask_truncated_turns: bool = False
    temperature: _Positive = 1.0
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    generation: Annotated[Literal["auto", "transformers", "vllm"], _ANY_CASE] = "auto"
    compiled_sampling: bool = False

    warm_start: _Folder | None = None
    warm_start_per_task: _Size = 4
    warm_start_epochs: _Positive = 2.0
    warm_start_learning_rate: _Positive | None = None

    processes: _Size = 1
    accelerate: dict[str, Any] = field(default_factory=dict)
    trl: dict[str, Any] = field(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _name_the_bad_setting(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return validate(given)
        except ValidationError as error:
            name, complaint = first_problem(error)
        if complaint:
            raise SetupError(f"{name or 'the config'} {complaint}")
        section = ServiceOptions if name.startswith("services.") else cls
        raise SetupError(unknown_setting(name, (each.name for each in fields(section))))

    def __post_init__(self) -> None:
        if not self.model:
            raise SetupError("no model: give --model, or `model` in the config")
        if self.task_ids and (self.match or self.sample):
            raise SetupError("give either task_ids (--task), or match and sample")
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
    """Reads a YAML file. An override such as `{"trl.beta": 0.1}` replaces one value inside a section."""
    try:
        settings = parse_yaml(path.read_text(encoding="utf-8-sig"), str(path)) if path else None
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 text: {error}") from error
    settings = {} if settings is None else settings
    for name, value in (overrides or {}).items():
        settings = _with_value(settings, name.split("."), value)
    if isinstance(settings := _without_blanks(settings, TrainConfig), dict) and "services" in settings:
        settings["services"] = _without_blanks(settings["services"], ServiceOptions)
    return TypeAdapter(TrainConfig).validate_python(settings)


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """What each `--set NAME=VALUE` gives, as overrides for `read_config`."""
    overrides = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not equals:
            raise SetupError(f"--set takes NAME=VALUE, not {setting!r}")
        overrides[name.strip()] = parse_yaml(value, f"--set {name}")
    return overrides


def parse_yaml(text: str, source: str) -> Any:
    """Plain values only. `source` names the text in an error."""
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SetupError(f"{source} is not valid YAML: {error}") from error


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, where PyYAML would silently keep the last."""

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


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _with_value(section: object, names: list[str], value: object) -> object:
    """A copy of `section` with `value` at the end of this path of keys."""
    if not names:
        return value
    if not isinstance(section, dict | None):
        raise SetupError(f"can't set {'.'.join(names)} inside {section!r:.60}, which is not a mapping")
    section = section or {}
    return section | {names[0]: _with_value(section.get(names[0]), names[1:], value)}


def _without_blanks(section: object, kind: type) -> object:
    """A setting with nothing after its colon keeps its default."""
    if not isinstance(section, dict):
        return section
    known = {each.name for each in fields(kind)}
    return {name: value for name, value in section.items() if value is not None or name not in known}
