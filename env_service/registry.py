"""Which environments there are, and how the options build them."""

from env_service.environment import Environment, Setup
from env_service.options import EnvOptions
from env_service.plugins import import_object
from kernel_env.evaluator import Evaluator

BUILT_IN = {
    "kernel": "env_service.kernel.environment:KernelEnvironment",
    "sql": "env_service.sql.environment:SqlEnvironment",
    "countdown": "env_service.countdown.environment:CountdownEnvironment",
}


def find_environment(name: str) -> type[Environment]:
    """The class with this built-in name or import path."""
    path = BUILT_IN.get(name.lower(), name)
    if ":" not in path:
        choices = ", ".join(BUILT_IN)
        raise ValueError(f"unknown environment {name!r}: use {choices}, or module:Class for your own")
    found = import_object(path)
    if not (isinstance(found, type) and issubclass(found, Environment)):
        raise ValueError(f"{name!r} is not a subclass of Environment")
    for needed in ("name", "default_max_turns", "state_type"):
        if not hasattr(found, needed):
            raise ValueError(f"{name!r} does not set `{needed}`")
    if found.discount is not None and not 0 <= found.discount <= 1:
        raise ValueError(f"{name!r} has the discount {found.discount}, which must be from 0 to 1, or None")
    return found


def build_environments(options: EnvOptions, evaluator: Evaluator | None) -> list[Environment]:
    """The environments to serve, the main one first."""
    kinds = _kinds_to_serve(options, has_evaluator=evaluator is not None)
    main = kinds[0]
    has_templates = options.prompt_template or options.system_template or options.feedback_template
    if has_templates and not any(kind.takes_templates for kind in kinds):
        raise ValueError("templates are for the kernel environment, which this service does not offer")
    owners = [next((kind for kind in kinds if kind.claims(path)), main) for path in options.tasks]
    return [
        kind(
            Setup(
                tasks=tuple(path for path, owner in zip(options.tasks, owners, strict=True) if owner is kind),
                rubric=options.rubric if kind is main else None,
                options=options,
                evaluator=evaluator,
            )
        )
        for kind in kinds
    ]


def _kinds_to_serve(options: EnvOptions, has_evaluator: bool) -> list[type[Environment]]:
    kinds = list(dict.fromkeys(map(find_environment, options.environments or BUILT_IN)))
    able = [kind for kind in kinds if has_evaluator or not kind.needs_evaluator]
    if not able or (options.environments and able != kinds):
        unable = next(kind for kind in kinds if kind not in able)
        raise ValueError(f"the {unable.name} environment needs an evaluator")
    names = [kind.name for kind in able]
    if len(set(names)) < len(names):
        raise ValueError(f"two environments share a name: {', '.join(names)}")
    return able
