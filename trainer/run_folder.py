"""What a training run keeps in its folder, and what a resumed run does with it."""

import json
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from kernel_env.errors import SetupError
from trainer.episode_log import BASELINE_LOG, EpisodeWriter, keep_episodes, read_episodes

FINAL_MODEL = "model"
WARM_MODEL = "warm-start"
METRICS = "metrics.jsonl"
_LOGS = "rollouts-rank*.jsonl"


def check_unused(out: Path) -> None:
    for pattern in ("checkpoint-*", _LOGS, BASELINE_LOG, FINAL_MODEL, WARM_MODEL):
        if any(out.glob(pattern)):
            raise SetupError(f"{out} holds an earlier run: give --resume to go on with it, or another --out")


def checkpoints(out: Path) -> dict[int, Path]:
    """By step. The state is written last, so a checkpoint that a kill left unfinished is passed over."""
    folders = [state.parent for state in out.glob("checkpoint-*/trainer_state.json")]
    return {int(step): path for path in folders if (step := path.name.partition("-")[2]).isdecimal()}


def last_step(out: Path) -> int:
    return max(checkpoints(out), default=0)


def set_aside_after(out: Path, step: int) -> None:
    """Later steps are played again, so their episodes move to superseded/, where no report counts them."""
    for path in out.glob(_LOGS):
        if later := [episode for episode in read_episodes(path) if (episode.step or 0) > step]:
            with EpisodeWriter(out / "superseded" / path.name) as writer:
                for episode in later:
                    writer.write(episode)
            keep_episodes(path, lambda episode: (episode.step or 0) <= step)


def read_metrics(out: Path) -> list[dict[str, Any]]:
    """An entry for each logged step."""
    return [json.loads(line) for line in (out / METRICS).read_text().splitlines()]


class MetricsFile(TrainerCallback):
    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # A resumed run's history ends at its checkpoint.
        self._write(args, state, state.log_history, "w")

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._write(args, state, state.log_history[-1:], "a")

    @staticmethod
    def _write(args: Any, state: Any, entries: list[dict[str, Any]], mode: str) -> None:
        if state.is_world_process_zero:
            with Path(args.output_dir, METRICS).open(mode) as file:
                file.writelines(json.dumps(entry) + "\n" for entry in entries if "loss" in entry)
