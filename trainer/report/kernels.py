"""The best kernel for each task, and the name of its file."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from kernel_env.service_options import INTERPRETER, MOCK
from trainer.run.episodes import Episode, LoggedTurn
from trainer.run.judge import GPU, Judge, backend_of

_MAX_STEM_CHARS = 100
# What the judge allows a task with a matmul at least. It stands in where a log has no trials.
_USUAL_TOLERANCE = 2e-3
# Earlier releases logged a task's source only as a part of the prompt.
_SOURCE_IN_PROMPT = re.compile(r"Rewrite this PyTorch module .*\n\n(`{3,})python\n((?s:.*?)\n)\1\n")


@dataclass(frozen=True)
class BestKernel:
    """A correct kernel, and where it came from."""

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
    # A later turn of its episode ended in a fault, so no figure counts this kernel.
    episode_has_error: bool
    # "gpu", "interpreter" or "mock".
    backend: str
    # The relative error that the judge allowed it.
    tolerance: float
    # Empty if the log does not hold it.
    task_source: str
    task_modules: Mapping[str, str]
    # As `Judge.cast` and `Judge.backward`.
    precision: str
    backward: bool

    @classmethod
    def candidates(cls, run: str, position: int, episode: Episode) -> Iterator[Self]:
        """The episode's correct kernels. Their verdicts hold even if a later turn met a fault."""
        judge = episode.judge or Judge()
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
                    episode_has_error=episode.error is not None,
                    backend=backend_of(turn.gpu_id) or (GPU if turn.speedup else INTERPRETER),
                    tolerance=_tolerance(turn),
                    task_source=_task_source(episode),
                    task_modules=episode.task_modules,
                    precision=judge.cast,
                    backward=judge.backward,
                )

    @property
    def rank(self) -> tuple[bool, float]:
        """A mock's verdict proves nothing, so any real one beats it."""
        return self.gpu_id != MOCK, self.speedup or 0.0


def keep_best(best: dict[str, BestKernel], kernel: BestKernel) -> None:
    """Puts the kernel in `best`, under its task, unless that has one as good."""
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


def _tolerance(turn: LoggedTurn) -> float:
    trials = turn.detail.get("verdict", {}).get("trials", ())
    return max((float(trial.get("tolerance", 0)) for trial in trials), default=0) or _USUAL_TOLERANCE


def _task_source(episode: Episode) -> str:
    return episode.task_source or (found[2] if (found := _SOURCE_IN_PROMPT.match(episode.prompt)) else "")


def _digest(task_id: str) -> str:
    return hashlib.sha256(task_id.encode(errors="surrogatepass")).hexdigest()[:12]
