"""What decides a scoring run's results. A run resumes only under the same settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    """None leaves a choice to the environment or the endpoint."""

    model: str
    environment: str = "kernel"
    # With none, the tasks that the service lists for `split`, `difficulty` and `match`.
    task_ids: tuple[str, ...] = ()
    split: str | None = None
    difficulty: str = ""
    match: str = ""
    # Episodes on one task before the next is taken.
    samples: int = 1
    # Decides the order of the tasks.
    seed: int = 0
    max_turns: int | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    # More fields for each request, such as `chat_template_kwargs`.
    extra_body: Mapping[str, object] = field(default_factory=dict)
    # More values of `finish_reason` that mean a whole reply, in lower case.
    normal_finish: tuple[str, ...] | None = None
    # What else changes a reward, where the run starts its own services: the rubric, for example.
    reward_inputs: Mapping[str, object] = field(default_factory=dict)
