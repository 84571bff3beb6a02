"""A whole baseline run: pick the tasks, resume what the folder holds, play the rest, and sum up."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from kernel_env.env_client import AsyncEnvClient, EnvClient
from kernel_env.errors import SetupError
from kernel_env.task_choice import TaskChoice
from trainer.episode_log import SCORING_LOG, EpisodeWriter
from trainer.run.episodes import Episode
from trainer.scoring.folder import claim, write_summary
from trainer.scoring.model import Model
from trainer.scoring.play import play_episodes
from trainer.scoring.settings import Settings
from trainer.summary import Summary, summarize


@dataclass(frozen=True)
class ScoringRun:
    address: str
    settings: Settings
    out: Path
    tasks: list[str]
    count: int
    # What the folder holds, without its text. It grows as episodes end.
    played: list[Episode]
    # The first index that no earlier try at this run came to.
    reached: int

    @property
    def remaining(self) -> int:
        return self.count - len(
            {e.index for e in self.played if e.index is not None and e.index < self.count}
        )

    def summary(self) -> Summary:
        return summarize(self.played)

    async def play(
        self, model: Model, concurrency: int, on_episode: Callable[[Episode], None] = lambda episode: None
    ) -> Summary:
        """Plays the remaining episodes. Each is in the log before `on_episode` gets it."""

        def finish(episode: Episode) -> None:
            log.write(episode)
            self.played.append(episode.without_text())
            on_episode(episode)

        with EpisodeWriter(self.out / SCORING_LOG) as log:
            async with model, AsyncEnvClient(self.address) as env, env.session() as session:
                await play_episodes(session, model, self.settings, self._planned(), concurrency, finish)
        return self.summary()

    def _planned(self) -> Iterator[tuple[int, str]]:
        """An episode's task does not depend on `count`, so a run can be extended."""
        done = {episode.index for episode in self.played}
        # Those that failed come last: if they fail again and stop the run, the rest are still played.
        for index in chain(range(self.reached, self.count), range(min(self.reached, self.count))):
            if index not in done:
                yield index, self.tasks[index // self.settings.samples % len(self.tasks)]


@contextmanager
def open_run(
    address: str, settings: Settings, out: Path, episodes: int | None = None
) -> Iterator[ScoringRun]:
    """A run of `episodes` episodes; by default, `settings.samples` of each task. It holds the folder."""
    tasks = _ordered_tasks(address, settings)
    count = len(tasks) * settings.samples if episodes is None else episodes
    check = partial(_refuse_other_prompt, address, settings)
    with claim(out, settings, tasks, count, check) as (played, reached):
        try:
            yield ScoringRun(address, settings, out, tasks, count, played, reached)
        finally:
            write_summary(out, summarize(played))


def _refuse_other_prompt(address: str, settings: Settings, earlier: Episode) -> None:
    """The prompt shows what no flag does: the GPU, an edited task, or a running service's policy."""
    with EnvClient(address) as env, env.session() as session:
        reset = partial(session.reset, environment=settings.environment, max_turns=settings.max_turns)
        first, second = (reset(earlier.task_id).result().text for _ in range(2))
    # An environment that words each prompt afresh can't be checked this way.
    if first == second != earlier.prompt:
        raise SetupError(
            f"the prompt for {earlier.task_id} is not the one that this run began with, "
            "so the GPU, the policy or the task has changed: give another --out"
        )


def _ordered_tasks(address: str, settings: Settings) -> list[str]:
    """Listed tasks are shuffled, so that the first few episodes are a fair sample."""
    # Asked for even beside named tasks: it refuses a wrong address or environment before anything is written.
    with EnvClient(address) as env:
        listed = env.list_tasks(settings.environment)
    if settings.task_ids:
        return list(dict.fromkeys(settings.task_ids))
    choice = TaskChoice(difficulty=settings.difficulty, split=settings.split, match=settings.match)
    tasks = sorted(task.id for task in choice.of(listed))
    random.Random(settings.seed).shuffle(tasks)
    return tasks
