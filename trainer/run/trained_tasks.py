"""Finds the tasks that a model was trained on. A score on those says little about new tasks."""

from collections.abc import Iterable
from pathlib import Path

from trainer.episode_log import ROLLOUT_LOGS, read_episodes
from trainer.run.record import TRAINING_SETTINGS, read_record, run_settings, write_record

WARM_MODEL = "warm-start"
_WARM_TASKS = "tasks.json"

# An environment and a task id.
type TaskKey = tuple[str, str]


def note_warm_start(weights: Path, environment: str, task_ids: Iterable[str]) -> None:
    """Lists the tasks of a warm start in the folder of its weights. GRPO's are in the rollout logs."""
    write_record(weights / _WARM_TASKS, {"environment": environment, "task_ids": sorted(task_ids)})


def trained_tasks(model: str | Path) -> set[TaskKey]:
    """The tasks behind a training run's folder, or behind weights in one. Any other model gives none.

    A run that began from another run's weights has that run's tasks too.
    """
    found: set[TaskKey] = set()
    seen = set()
    while (located := _locate(model)) and located not in seen:
        seen.add(located)
        run, last_step = located
        if (warm := run / WARM_MODEL / _WARM_TASKS).exists():
            record = read_record(warm)
            found |= {(record["environment"], task_id) for task_id in record["task_ids"]}
        found |= {
            (episode.environment, episode.task_id)
            for log in run.glob(ROLLOUT_LOGS)
            for episode in read_episodes(log)
            if episode.error is None and (last_step is None or (episode.step or 0) <= last_step)
        }
        model = run_settings(run).get("model", "")
    return found


def _locate(model: str | Path) -> tuple[Path, int | None] | None:
    """The training run's folder, and the last step that these weights have seen: None for all."""
    try:
        if not (model and (path := Path(model).resolve()).is_dir()):
            return None
    except OSError:  # An endpoint's name for a model need not be a possible path.
        return None
    if (path / TRAINING_SETTINGS).exists() or any(path.glob(ROLLOUT_LOGS)):
        return path, None
    if not (path.parent / TRAINING_SETTINGS).exists():
        return None
    step = path.name.removeprefix("checkpoint-")
    return path.parent, 0 if path.name == WARM_MODEL else int(step) if step.isdecimal() else None
