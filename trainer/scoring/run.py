"""A whole scoring run: pick the tasks, resume what the folder holds, play the rest, and sum up."""

import asyncio
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from subprocess import Popen

from kernel_env.env_client import AsyncEnvClient, EnvClient
from kernel_env.errors import SetupError
from kernel_env.task_choice import TaskChoice
from trainer.episode_log import SCORING_LOG, EpisodeWriter
from trainer.run.episodes import Episode, count_unplayed
from trainer.run.service import ServedEnvironment
from trainer.run.trained_tasks import TaskKey, trained_tasks
from trainer.scoring.folder import claim, write_summary
from trainer.scoring.model import Model
from trainer.scoring.play import play_episodes
from trainer.scoring.settings import Settings
from trainer.scoring.unchanged import refuse_changed_tasks
from trainer.summary import Summary, summarize

_WATCH_S = 0.2


@dataclass(frozen=True)
class ScoringRun:
    """A run that holds its folder. `open_run` makes one."""

    address: str
    settings: Settings
    out: Path
    tasks: list[str]
    count: int
    # What the folder holds, without its text. It grows as episodes end.
    played: list[Episode]
    # The first index that no earlier try at this run came to.
    reached: int
    served: ServedEnvironment
    trained: set[TaskKey]
    # The services' process, if this run started it.
    process: Popen[bytes] | None

    @property
    def remaining(self) -> int:
        """The episodes that are still to be played."""
        return count_unplayed(self.played, self.count)

    def summary(self) -> Summary:
        """Of all that the folder holds."""
        return summarize(self.played, unplayed=self.remaining)

    async def play(
        self, model: Model, concurrency: int, on_episode: Callable[[Episode], None] = lambda episode: None
    ) -> Summary:
        """Plays the remaining episodes. Each is in the log before `on_episode` gets it."""

        def finish(episode: Episode) -> None:
            self.played.append(episode.without_text())
            on_episode(episode)

        await play_into_log(
            self.address,
            self.process,
            model,
            self.settings,
            planned=self._planned(),
            concurrency=concurrency,
            log_path=self.out / SCORING_LOG,
            on_episode=finish,
            label=self._label,
        )
        return self.summary()

    def _label(self, episode: Episode) -> Episode:
        trained_on = (episode.environment, episode.task_id) in self.trained
        return replace(self.served.label(episode), trained_on=trained_on)

    def _planned(self) -> Iterator[tuple[int, str]]:
        """An episode's task does not depend on `count`, so a run can be extended."""
        done = {episode.index for episode in self.played}
        # Those that failed come last: if they fail again and stop the run, the rest are still played.
        for index in chain(range(self.reached, self.count), range(min(self.reached, self.count))):
            if index not in done:
                yield index, self.tasks[index // self.settings.samples % len(self.tasks)]


@contextmanager
def open_run(
    address: str,
    settings: Settings,
    out: Path,
    episodes: int | None = None,
    process: Popen[bytes] | None = None,
) -> Iterator[ScoringRun]:
    """A run of `episodes` episodes; by default, `settings.samples` of each task.

    If `process`, which serves `address`, ends, the run stops at once and can be resumed.
    """
    # This also refuses a wrong address or environment before anything is written.
    with EnvClient(address) as env:
        served = ServedEnvironment.ask(env, settings.environment)
    tasks, trained = _ordered_tasks(served, settings), trained_tasks(settings.model)
    count = len(tasks) * settings.samples if episodes is None else episodes
    check = partial(refuse_changed_tasks, address, settings, served, partial(_check_running, process))
    with claim(out, settings, tasks, count, check) as (played, reached):
        run = ScoringRun(address, settings, out, tasks, count, played, reached, served, trained, process)
        try:
            yield run
        finally:
            write_summary(out, run.summary())


async def play_into_log(
    address: str,
    process: Popen[bytes] | None,
    model: Model,
    settings: Settings,
    *,
    planned: Iterable[tuple[int, str]],
    concurrency: int,
    log_path: Path,
    on_episode: Callable[[Episode], None],
    label: Callable[[Episode], Episode],
) -> None:
    """Runs `play_episodes`, and logs each episode before `on_episode` gets it. Stops if `process` ends."""

    def finish(episode: Episode) -> None:
        log.write(episode)
        on_episode(episode)

    with EpisodeWriter(log_path) as log:
        async with model, AsyncEnvClient(address) as env, env.session() as session:
            playing = asyncio.create_task(
                play_episodes(session, model, settings, planned, concurrency, finish, label)
            )
            try:
                # The clients would retry for minutes, but nobody restarts the run's own services.
                while (await asyncio.wait([playing], timeout=_WATCH_S))[1]:
                    _check_running(process)
            finally:
                playing.cancel()
                await asyncio.wait([playing])
            playing.result()


def _check_running(process: Popen[bytes] | None) -> None:
    if process and (status := process.poll()) is not None:
        how = f"were killed by signal {-status}" if status < 0 else f"ended with status {status}"
        raise SetupError(
            f"the run's services {how}. Finished episodes are kept, and the same command resumes"
        )


def _ordered_tasks(served: ServedEnvironment, settings: Settings) -> list[str]:
    """Listed tasks are shuffled, so that the first few episodes are a fair sample."""
    if settings.task_ids:
        return list(dict.fromkeys(settings.task_ids))
    choice = TaskChoice(difficulty=settings.difficulty, split=settings.split, match=settings.match)
    tasks = sorted(task.id for task in choice.of(list(served.tasks.values())))
    random.Random(settings.seed).shuffle(tasks)
    return tasks
