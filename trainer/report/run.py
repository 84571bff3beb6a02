"""A run's logs, read once: figures and best kernels stay in memory, and all other text is compressed."""

import json
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from trainer.episode_log import EpisodeLogError, log_paths, read_run
from trainer.report.kernels import BestKernel, keep_best
from trainer.report.transcripts import transcript
from trainer.run.episodes import Episode, LoggedTurn
from trainer.run.record import recorded_model
from trainer.summary import Summary, summarize

# The browser unpacks one chunk to show one episode.
CHUNK_CHARS = 512 * 1024
# Past this much log, replies and thinking are shortened in proportion, so that the page still opens quickly.
FULL_TEXT_BYTES = 256 * 1024 * 1024
_COMPRESSION_LEVEL = 4
_COMPRESSORS = 4


@dataclass(frozen=True)
class Run:
    name: str
    model: str
    environment: str
    # Without their text, in the order of the logs.
    episodes: list[Episode]
    summary: Summary
    # By task id.
    best_kernels: dict[str, BestKernel]
    # Deflated JSON lists of transcripts, each with the position of its first episode.
    chunks: list[tuple[int, bytes]]

    @property
    def scored(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.error is None]

    def turns(self) -> Iterator[LoggedTurn]:
        return (turn for episode in self.episodes for turn in episode.turns)


def load_runs(paths: list[Path]) -> list[Run]:
    """Runs that can be shown side by side."""
    names = [path.resolve().name for path in paths]
    if len(set(names)) < len(names):
        names = [str(path) for path in paths]
    runs = [_load_run(path, name) for path, name in zip(paths, names, strict=True)]
    environments = {episode.environment for run in runs for episode in run.episodes} - {""}
    if len(environments) > 1:
        raise EpisodeLogError(f"can't compare different environments: {', '.join(sorted(environments))}")
    return runs


def _load_run(path: Path, name: str) -> Run:
    log_bytes = sum(log.stat().st_size for log in log_paths(path))
    kept_share = min(1.0, FULL_TEXT_BYTES / max(log_bytes, 1))
    episodes: list[Episode] = []
    best_kernels: dict[str, BestKernel] = {}

    def transcripts() -> Iterator[str]:
        for position, episode in enumerate(read_run(path)):
            episodes.append(episode.without_text())
            for kernel in BestKernel.candidates(name, position, episode):
                keep_best(best_kernels, kernel)
            yield json.dumps(transcript(episode, kept_share))

    chunks = _compress(transcripts())
    if not episodes:
        raise EpisodeLogError(f"{path} has no finished episode yet")
    return Run(
        name=name,
        model=recorded_model(path),
        environment=episodes[0].environment,
        episodes=episodes,
        summary=summarize(episodes),
        best_kernels=best_kernels,
        chunks=chunks,
    )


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
