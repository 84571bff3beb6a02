"""A run's logs, read once: figures and best kernels stay in memory, and all other text is compressed."""

import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from trainer.episode_log import SCORING_LOG, EpisodeLogError, log_paths, read_run
from trainer.report.kernels import BestKernel, keep_best
from trainer.report.transcripts import transcript
from trainer.run.episodes import Episode, count_unplayed
from trainer.run.judge import Judge, backend_of
from trainer.run.kernelbench import side_by_side
from trainer.run.record import run_settings
from trainer.run.trained_tasks import TaskKey, trained_tasks
from trainer.summary import Summary, summarize

# The browser unpacks one chunk to show one episode.
CHUNK_CHARS = 512 * 1024
# Past this much log, replies and thinking are shortened in proportion, so that the page still opens quickly.
FULL_TEXT_BYTES = 256 * 1024 * 1024
_COMPRESSION_LEVEL = 4
_COMPRESSORS = 4
# Where earlier releases put the endpoint's host in an error.
_LOGGED_HOST = re.compile(
    r"^(?!the )\S+(?= (answered|gave no chat|stopped the reply))|(?<=^no answer from )\S+(?=: )"
)


@dataclass(frozen=True)
class Run:
    """One run, as a report shows it."""

    name: str
    model: str
    environment: str
    # All of them, without their text, in the order of the logs.
    episodes: list[Episode]
    # Those that the figures are of: in a comparison, the ones on shared tasks.
    counted: list[Episode]
    unplayed: int
    # By task id.
    best_kernels: dict[str, BestKernel]
    # Deflated JSON lists of transcripts, each with the position of its first episode.
    chunks: list[tuple[int, bytes]]

    @cached_property
    def scored(self) -> list[Episode]:
        """The counted episodes that have no error."""
        return [episode for episode in self.counted if episode.error is None]

    @cached_property
    def summary(self) -> Summary:
        """Of the counted episodes. KernelBench's figures leave out no task, so they are of all."""
        summary = summarize(self.counted, unplayed=self.unplayed)
        return replace(summary, kernelbench=side_by_side(self.episodes, self.unplayed))


@dataclass(frozen=True)
class Comparison:
    """One run, or several side by side."""

    runs: list[Run]
    # The tasks that every run scored.
    shared: set[str]

    @property
    def comparable(self) -> bool:
        """False for runs that share no task."""
        return len(self.runs) == 1 or bool(self.shared)

    @property
    def named_summaries(self) -> list[tuple[str, Summary]]:
        """Each run's summary, with its name."""
        return [(run.name, run.summary) for run in self.runs]


def load_runs(paths: list[Path], training_runs: Iterable[Path] = ()) -> Comparison:
    """Reads runs of one environment. Scores on the tasks of `training_runs` are marked as trained on."""
    names = [path.resolve().name for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    trained: set[TaskKey] = set()
    for path in training_runs:
        if not (tasks := trained_tasks(path)):
            raise EpisodeLogError(f"{path} holds no training run, or one that has trained on nothing yet")
        trained |= tasks
    runs = [_load_run(path, name, trained) for path, name in zip(paths, names, strict=True)]
    environments = {episode.environment for run in runs for episode in run.episodes} - {""}
    if len(environments) > 1:
        raise EpisodeLogError(f"can't compare different environments: {', '.join(sorted(environments))}")
    shared = set.intersection(*({episode.task_id for episode in run.scored} for run in runs))
    if shared and len(runs) > 1:
        # A task that every run tried stays, as an error, where a run failed to score it. Otherwise that run
        # would look complete on the tasks that are left.
        tried = set.intersection(*({episode.task_id for episode in run.episodes} for run in runs))
        runs = [
            replace(
                run, counted=[e for e in run.episodes if e.task_id in (shared if e.error is None else tried)]
            )
            for run in runs
        ]
    return Comparison(runs, shared)


def _load_run(path: Path, name: str, trained: Collection[TaskKey]) -> Run:
    settings = run_settings(path)
    log_bytes = sum(log.stat().st_size for log in log_paths(path))
    kept_share = min(1.0, FULL_TEXT_BYTES / max(log_bytes, 1))
    episodes: list[Episode] = []
    best_kernels: dict[str, BestKernel] = {}

    def transcripts() -> Iterator[str]:
        for position, logged in enumerate(read_run(path)):
            episode = _brought_up_to_date(logged, settings)
            if (episode.environment, episode.task_id) in trained:
                episode = replace(episode, trained_on=True)
            episodes.append(episode.without_text())
            for kernel in BestKernel.candidates(name, position, episode):
                keep_best(best_kernels, kernel)
            yield json.dumps(transcript(episode, kept_share))

    chunks = _compress(transcripts())
    if not episodes:
        raise EpisodeLogError(f"{path} has no finished episode yet")
    planned = settings.get("episodes") if path.is_dir() or path.name == SCORING_LOG else None
    return Run(
        name=name,
        model=str(settings.get("model", "")),
        environment=episodes[0].environment,
        episodes=episodes,
        counted=episodes,
        unplayed=count_unplayed(episodes, planned) if isinstance(planned, int) else 0,
        best_kernels=best_kernels,
        chunks=chunks,
    )


def _brought_up_to_date(episode: Episode, settings: dict[str, Any]) -> Episode:
    """Earlier releases logged the endpoint's host, and kept what they knew of the judge in run.json."""
    if episode.error:
        episode = episode.with_error(_LOGGED_HOST.sub("the endpoint", episode.error))
    backends = (backend_of(turn.gpu_id) for turn in episode.turns if turn.gpu_id)
    if not episode.judge and (backend := next(backends, None)):
        policy, baseline = (str(settings.get(name, "")) for name in ("policy", "baseline"))
        episode = replace(episode, judge=Judge(backend, policy=policy, baseline=baseline))
    return episode


def _compress(transcripts: Iterator[str]) -> list[tuple[int, bytes]]:
    chunks: list[tuple[int, Future[bytes]]] = []
    # zlib lets go of the GIL, so it works while the next lines are parsed.
    with ThreadPoolExecutor(_COMPRESSORS) as pool:
        for first, batch in _batches(transcripts):
            text = f"[{','.join(batch)}]".encode()
            chunks.append((first, pool.submit(zlib.compress, text, _COMPRESSION_LEVEL)))
    return [(first, chunk.result()) for first, chunk in chunks]


def _batches(transcripts: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    first, size = 0, 0
    batch: list[str] = []
    for text in transcripts:
        batch.append(text)
        size += len(text)
        if size >= CHUNK_CHARS:
            yield first, batch
            first, size, batch = first + len(batch), 0, []
    if batch:
        yield first, batch
