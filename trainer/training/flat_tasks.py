"""Passes over tasks whose groups keep being flat: every episode earns the same, which teaches nothing."""

import random
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import structlog

from kernel_env.errors import StatusError
from trainer.config import TrainConfig
from trainer.models import release_gpu
from trainer.rl import trl_api
from trainer.rl.ranks import from_all_ranks
from trainer.rollouts import BatchPlayer, Task, start_episode
from trainer.run.episodes import Episode
from trainer.training.draws import first_drawable

log = structlog.get_logger()


class FlatTasks:
    """A `TaskChooser`. It skips a task for a while and then tries it again, since the model has changed."""

    def __init__(self, config: TrainConfig, player: BatchPlayer) -> None:
        self._config = config
        self._player = player

    def choose(self, tasks: list[Task], trainer: Any) -> list[Task]:
        step = trainer.state.global_step + 1
        skipped = {
            task_id
            for task_id, (flat_groups, last_step) in _streaks(trainer).items()
            if flat_groups >= self._config.skip_flat_after
            and step - last_step <= self._config.skip_flat_steps
        }
        trl_api.log_metrics(trainer, {"tasks/skipped": len(skipped)})
        if not skipped:
            return tasks
        # To draw a task, the service may audit it on a GPU that the trainer shares.
        release_gpu()
        from_all_ranks([])
        return from_all_ranks(self._replace(tasks, skipped) if trainer.accelerator.is_main_process else [])

    def note(self, groups: Sequence[Sequence[Episode]], trainer: Any) -> None:
        streaks = _streaks(trainer)
        for group in groups:
            # Faults say nothing about a task.
            if len(scored := [episode for episode in group if not episode.error]) < 2:
                continue
            flat_groups, _ = streaks.pop(task_id := scored[0].task_id, (0, 0))
            if all(episode.rewards == scored[0].rewards for episode in scored):
                streaks[task_id] = [flat_groups + 1, trainer.state.global_step + 1]

    def _replace(self, tasks: list[Task], skipped: set[str]) -> list[Task]:
        """Where there is no other task to play, a skipped one stays."""
        try:
            ids = self._drawn_ids(tasks)
            wanted = sum(task_id in skipped for task_id in ids)
            others = cycle(self._others(ids, skipped, wanted) if wanted else [])
        except StatusError as error:
            log.warning("no task is skipped in this batch", cause=str(error))
            return tasks
        return [next(others, task_id) if task_id in skipped else task_id for task_id in ids]

    def _drawn_ids(self, tasks: list[Task]) -> list[str]:
        """Only the service knows which task a seed picks."""
        with self._player.client.session() as session:
            asked = [
                t if isinstance(t, str) else start_episode(session, t, self._player.options) for t in tasks
            ]
            return [each if isinstance(each, str) else each.result().task_id for each in asked]

    def _others(self, batch: list[str], skipped: set[str], count: int) -> list[str]:
        """Up to `count` tasks that are not skipped, at random, and first those that the batch lacks."""
        config, client = self._config, self._player.client
        pool = config.task_ids or [
            task.id
            for task in client.list_tasks(config.environment, split="train", difficulty=config.difficulty)
        ]
        others = sorted(set(pool) - skipped)
        # A checkpoint keeps the state of `random`, so a resumed run chooses as an unbroken one does.
        random.shuffle(others)
        others.sort(key=batch.__contains__)
        return (
            others[:count] if config.task_ids else first_drawable(client, config.environment, others, count)
        )


def _streaks(trainer: Any) -> dict[str, list[int]]:
    """For each task: its flat groups in a row, and the step of the last. Checkpoints keep this."""
    return trainer.state.stateful_callbacks.setdefault(FlatTasks.__name__, {})
