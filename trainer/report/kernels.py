"""The best kernel for each task, and its export as a plain Python file."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from trainer.run.episodes import Episode
from trainer.run.record import write_record

MOCK_GPU = "mock"
INDEX_FILE = "index.json"
_MAX_STEM_CHARS = 100


@dataclass(frozen=True)
class BestKernel:
    run: str
    task_id: str
    episode_id: str
    # Of the episode in its run, from 0.
    position: int
    turn_number: int
    code: str
    speedup: float | None
    gpu_id: str
    suspicious: bool

    @classmethod
    def candidates(cls, run: str, position: int, episode: Episode) -> Iterator[Self]:
        """The episode's correct kernels. A fault in a later turn takes nothing from their verdicts."""
        for number, turn in enumerate(episode.turns, 1):
            if turn.correct and turn.code:
                yield cls(
                    run=run,
                    task_id=episode.task_id,
                    episode_id=episode.episode_id,
                    position=position,
                    turn_number=number,
                    code=turn.code,
                    speedup=turn.speedup,
                    gpu_id=turn.gpu_id,
                    suspicious=turn.suspicious,
                )

    @property
    def rank(self) -> tuple[bool, float]:
        """A mock's verdict proves nothing, so any real one beats it."""
        return self.gpu_id != MOCK_GPU, self.speedup or 0.0


def keep_best(best: dict[str, BestKernel], kernel: BestKernel) -> None:
    if kernel.task_id not in best or kernel.rank > best[kernel.task_id].rank:
        best[kernel.task_id] = kernel


def file_names(task_ids: Collection[str]) -> dict[str, str]:
    """Names that stay in their folder, import as modules and differ even where case is ignored."""
    # The prefix keeps a task called "torch" from shadowing that package.
    stems = {task: "kernel_" + re.sub("[^A-Za-z0-9]+", "_", task)[:_MAX_STEM_CHARS] for task in task_ids}
    uses = Counter(stem.lower() for stem in stems.values())
    # No stem has two underscores in a row after its prefix, so a suffixed name can't meet a plain one.
    return {
        task: f"{stem}.py" if uses[stem.lower()] == 1 else f"{stem}__{_digest(task)}.py"
        for task, stem in stems.items()
    }


def export_kernels(kernels: Iterable[BestKernel], folder: Path) -> int:
    """Writes each task's best kernel exactly as it was judged, and an index. Gives the number of kernels."""
    best: dict[str, BestKernel] = {}
    for kernel in kernels:
        keep_best(best, kernel)
    names = file_names(best)
    folder.mkdir(parents=True, exist_ok=True)
    index = []
    for task_id, kernel in sorted(best.items()):
        facts = {name: value for name, value in vars(kernel).items() if name not in ("code", "position")}
        index.append({"file": names[task_id], **facts})
    write_record(folder / INDEX_FILE, {"kernels": index})
    for task_id, kernel in best.items():
        (folder / names[task_id]).write_bytes(kernel.code.encode(errors="replace"))
    return len(best)


def _digest(task_id: str) -> str:
    return hashlib.sha256(task_id.encode(errors="surrogatepass")).hexdigest()[:12]
