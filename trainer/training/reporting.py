"""Sends a run's metrics to TensorBoard, Weights & Biases and the like, through transformers' callbacks."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK, TensorBoardCallback

from kernel_env.errors import SetupError

# Each has an extra of its name, and a folder of its name in the run's.
_TENSORBOARD, _WANDB = "tensorboard", "wandb"
_WANDB_ID = "run-id"


def check_reporting(services: Sequence[str]) -> None:
    """Refuses a service that is unknown, not installed or, for Weights & Biases, not logged in."""
    for name in services:
        if name not in INTEGRATION_TO_CALLBACK:
            raise SetupError(f"report_to takes {', '.join(sorted(INTEGRATION_TO_CALLBACK))}, not {name!r}")
        try:
            INTEGRATION_TO_CALLBACK[name]()
        except (ImportError, RuntimeError, ValueError) as error:
            install = f"it is not installed: in a checkout of kernel-env, pip install '.[{name}]'"
            cause = install if name in (_TENSORBOARD, _WANDB) else error
            raise SetupError(f"can't report to {name}: {cause}") from error
    if _WANDB in services:
        _check_wandb_login()


def _check_wandb_login() -> None:
    import wandb

    try:
        ready = wandb.setup().settings.mode in ("offline", "dryrun", "disabled") or wandb.login(prompt=False)
    except wandb.Error as error:
        raise SetupError(f"can't report to wandb: {error}") from error
    if not ready:
        raise SetupError(
            "can't report to wandb without a login: run `wandb login`, or set WANDB_MODE=offline"
        )


def log_in_run_folder(trainer: Any) -> None:
    """transformers would give TensorBoard a new folder at each start, and so split a resumed run's curves."""
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, TensorBoardCallback):
            callback.logging_dir = callback.logging_dir or str(Path(trainer.args.output_dir, _TENSORBOARD))


@contextmanager
def wandb_run(trainer: Any) -> Iterator[None]:
    """Opens the Weights & Biases run that transformers then logs to. A resumed run opens the same one."""
    if _WANDB not in trainer.args.report_to or not trainer.is_world_process_zero():
        yield
        return
    import wandb

    # A script that has opened a run of its own keeps it.
    if wandb.run:
        yield
        return
    out, given = Path(trainer.args.output_dir).resolve(), wandb.setup().settings
    if not (id_file := out / _WANDB / _WANDB_ID).exists():
        id_file.parent.mkdir(parents=True, exist_ok=True)
        id_file.write_text(uuid.uuid4().hex)
    with wandb.init(
        dir=out,
        id=given.run_id or id_file.read_text(),
        name=trainer.args.run_name or given.run_name or out.name,
        project=given.project or "kernel-env",
        resume="allow",
    ):
        yield
