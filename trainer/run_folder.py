"""What a training run keeps in its folder, and what a resumed run does with it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch.optim.lr_scheduler import LambdaLR
from transformers import TrainerCallback

from kernel_env.errors import SetupError
from kernel_env.service_options import TASK_MODE_FLAGS
from trainer.config import TrainConfig
from trainer.episode_log import ROLLOUT_LOGS, SCORING_LOG, EpisodeWriter, keep_episodes, read_episodes
from trainer.models import MERGED_MODEL, full_name
from trainer.rollout_func import EVAL_FOLDER
from trainer.run.judge import Judge
from trainer.run.record import TRAINING_SETTINGS, hold, refuse_changes, write_record
from trainer.run.trained_tasks import WARM_MODEL

FINAL_MODEL = "model"
METRICS = "metrics.jsonl"
BEST_MODEL = "best"
# In the folder of the best weights: what they scored.
BEST_RECORD = "validation.json"
_RESULTS = (
    "checkpoint-*",
    ROLLOUT_LOGS,
    FINAL_MODEL,
    WARM_MODEL,
    MERGED_MODEL,
    f"{BEST_MODEL}/{BEST_RECORD}",
)
# TRL writes a model card.
_ALSO_WRITTEN = (METRICS, "README.md")


def check_folder(config: TrainConfig, judge: Judge | None = None) -> None:
    """Refuses a folder in which this run would overwrite something, or mix with another run.

    Without `judge`, what only the service can tell is not compared.
    """
    out, record = config.out, config.out / TRAINING_SETTINGS
    if out.is_file():
        raise SetupError(f"{out} is a file: give --out a folder")
    if (out / SCORING_LOG).exists():
        raise SetupError(f"{out} holds a run of kernel-env baseline: give another --out")
    if config.eval_steps and (out / BEST_MODEL).exists() and not (out / BEST_MODEL / BEST_RECORD).exists():
        raise SetupError(f"validation would overwrite {out / BEST_MODEL}: move it, or give another --out")
    if not any(path for pattern in _RESULTS for path in out.glob(pattern)):
        for name in (*_ALSO_WRITTEN, *([EVAL_FOLDER] if config.eval_steps else [])):
            if (out / name).exists() and not record.exists():
                raise SetupError(f"training would overwrite {out / name}: give another --out")
        return
    if not config.resume:
        raise SetupError(f"{out} holds an earlier run: give --resume to go on with it, or another --out")
    refuse_changes(record, _identity(config, judge), ignore=() if judge else TASK_MODE_FLAGS)
    if (out / FINAL_MODEL).exists() and not checkpoints(out):
        raise SetupError(f"{out} has no checkpoint left: give --model {out / FINAL_MODEL} and another --out")


@contextmanager
def claim(config: TrainConfig, judge: Judge | None = None) -> Iterator[None]:
    """Holds the folder for this run, and records the settings that a resumed run must repeat."""
    with hold(config.out):
        # Another run may have come and gone since the first check.
        check_folder(config, judge)
        write_record(config.out / TRAINING_SETTINGS, _identity(config, judge))
        yield


def _identity(config: TrainConfig, judge: Judge | None) -> dict[str, object]:
    """The settings that a resumed run must repeat, since its checkpoint and logs depend on them."""
    mode = {"precision": judge.cast, "backward": judge.backward} if judge else {}
    return {
        "model": full_name(config.model),
        "environment": config.environment,
        "lora_rank": config.lora_rank,
        "warm_start": config.warm_start is not None,
        **{name: value for name, value in mode.items() if value},
    }


def checkpoints(out: Path) -> dict[int, Path]:
    """By step. The state is written last, so a checkpoint that a kill left unfinished is passed over."""
    folders = [state.parent for state in out.glob("checkpoint-*/trainer_state.json")]
    return {int(step): path for path in folders if (step := path.name.partition("-")[2]).isdecimal()}


def last_step(out: Path) -> int:
    """The step of the newest whole checkpoint, or 0."""
    return max(checkpoints(out), default=0)


def set_aside_after(out: Path, step: int) -> None:
    """Later steps are played again, so their episodes move to superseded/, where no report counts them."""
    for path in out.glob(ROLLOUT_LOGS):
        if later := [episode for episode in read_episodes(path) if (episode.step or 0) > step]:
            with EpisodeWriter(out / "superseded" / path.name) as writer:
                for episode in later:
                    writer.write(episode)
            keep_episodes(path, lambda episode: (episode.step or 0) <= step)


def read_metrics(out: Path) -> list[dict[str, Any]]:
    """An entry for each logged step."""
    return [json.loads(line) for line in (out / METRICS).read_text().splitlines()]


class MetricsFile(TrainerCallback):
    """Writes to metrics.jsonl in `folder` those entries of the trainer's log that have the `key`."""

    def __init__(self, folder: Path, key: str) -> None:
        self._path = folder / METRICS
        self._key = key

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A resumed run's history ends at its checkpoint.
        self._write(state, state.log_history, "w")

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._write(state, state.log_history[-1:], "a")

    def _write(self, state: Any, entries: list[dict[str, Any]], mode: str) -> None:
        if state.is_world_process_zero:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open(mode) as file:
                file.writelines(json.dumps(entry) + "\n" for entry in entries if self._key in entry)


class ChangedSettings(TrainerCallback):
    """Gives a resumed run its new learning rate and intervals, which the checkpoint's would override."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        state.compute_steps(args, state.max_steps)
        schedule = parts["lr_scheduler"]
        if isinstance(schedule, LambdaLR) and state.global_step:
            schedule.base_lrs = [args.learning_rate] * len(schedule.base_lrs)
            # Taking the last step again puts the rate in the optimiser.
            schedule.last_epoch -= 1
            schedule.step()
