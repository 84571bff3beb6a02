"""What a run asks the env service once, and then notes in each of its episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from kernel_env.env_client import EnvClient
from kernel_env.v1.env_pb2 import TaskSummary
from trainer.run.episodes import Episode
from trainer.run.judge import Judge


@dataclass(frozen=True)
class ServedEnvironment:
    """One environment of a running service: what judges it, and the tasks that it lists, by id."""

    judge: Judge | None
    tasks: Mapping[str, TaskSummary]

    @classmethod
    def ask(cls, client: EnvClient, environment: str) -> Self:
        """Raises `StatusError` for a wrong address or an unknown environment."""
        judge = Judge.of(client.describe_environment(environment))
        return cls(judge, {task.id: task for task in client.list_tasks(environment)})

    def label(self, episode: Episode) -> Episode:
        """The episode, with its judge and its task's difficulty."""
        task = self.tasks.get(episode.task_id)
        return replace(episode, judge=self.judge, difficulty=task.difficulty if task else "")
