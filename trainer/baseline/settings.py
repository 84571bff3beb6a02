"""What decides a baseline run's results. A run resumes only under the same settings."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernel_env.errors import SetupError

SETTINGS_FILE = "run.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Settings:
    """None leaves a choice to the environment or the endpoint."""

    model: str
    environment: str = "kernel"
    # With none, the tasks that the service lists for `split` and `difficulty`.
    task_ids: tuple[str, ...] = ()
    split: str | None = None
    difficulty: str = ""
    # Episodes on one task before the next is taken.
    samples: int = 1
    # Decides the order of the tasks.
    seed: int = 0
    max_turns: int | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    # More fields for each request, such as `chat_template_kwargs`.
    extra_body: Mapping[str, object] = field(default_factory=dict)
    # How the services score, as far as the caller knows.
    scoring: Mapping[str, object] = field(default_factory=dict)


def read_settings(folder: Path) -> dict[str, object] | None:
    path = folder / SETTINGS_FILE
    if not path.is_file():
        return None
    try:
        recorded = json.loads(path.read_bytes())
    except ValueError as error:
        raise SetupError(f"{path}: {error}") from error
    if not isinstance(recorded, dict) or recorded.get("format_version") != FORMAT_VERSION:
        raise SetupError(f"{path} is not a baseline run's settings, or needs a newer kernel-env")
    return recorded


def recorded_model(run: Path) -> str:
    """The model that played a baseline run, given its folder or its log. Empty for a training run."""
    recorded = read_settings(run.parent if run.is_file() else run) or {}
    return str(recorded.get("model", ""))
