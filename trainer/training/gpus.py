"""Shares a machine's GPUs between the trainer and the evaluator."""

import os
from dataclasses import dataclass

from kernel_env.errors import SetupError

VISIBLE_VARIABLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Placement:
    """Indices among the visible GPUs. A GPU in both is used in turns."""

    trainer: tuple[int, ...]
    evaluator: tuple[int, ...]

    def trainer_environment(self) -> dict[str, str]:
        """The variables that show a process the trainer's GPUs and no others."""
        visible = os.environ.get(VISIBLE_VARIABLE)
        names = [visible.split(",")[index].strip() if visible else str(index) for index in self.trainer]
        return {VISIBLE_VARIABLE: ",".join(names)} if names else {}


def place(gpus: int, processes: int, evaluator_gpus: str | None = None) -> Placement:
    """Each trainer process gets a GPU. The evaluator gets those that the user named, else the rest."""
    if 0 < gpus < processes:
        raise SetupError(f"{processes} processes need a GPU each, but {gpus} are visible")
    named = [int(part) for part in (evaluator_gpus or "").split(",") if part.strip().isdecimal()]
    free_first = sorted(range(gpus), key=named.__contains__)
    trainer = tuple(sorted(free_first[:processes]))
    return Placement(trainer, tuple(named if evaluator_gpus else free_first[processes:] or trainer))
