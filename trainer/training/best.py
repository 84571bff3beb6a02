"""Keeps the weights that have done best in validation, through resumes and kills."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any

import structlog

from trainer.rl.ranks import from_all_ranks
from trainer.run.record import read_record, write_record
from trainer.run_folder import BEST_MODEL, BEST_RECORD

log = structlog.get_logger()


@dataclass(frozen=True)
class Score:
    """One validation."""

    step: int
    # The mean of the returns.
    reward: float
    # For each episode, in the same order every time. None if a fault ended it.
    returns: Sequence[float | None]

    def beats(self, other: "Score") -> bool:
        """Compares only episodes that both have, so that losing a hard task to a fault wins nothing."""
        pairs = zip(self.returns, other.returns, strict=True)
        return sum(own - theirs for own, theirs in pairs if own is not None and theirs is not None) > 0


class BestWeights:
    """The folder `best` of a run. Every rank must make one, and call it, together."""

    def __init__(self, trainer: Any, conditions: Mapping[str, object]) -> None:
        """Scores can be compared only if their `conditions` are equal. Weights with others are set aside."""
        self._trainer = trainer
        # As they would be read back, with lists for tuples.
        self._conditions = json.loads(json.dumps(conditions))
        self._folder = Path(trainer.args.output_dir, BEST_MODEL)
        self._unfinished = self._folder.with_name(f".{BEST_MODEL}")
        self._outdone = self._folder.with_name(f".{BEST_MODEL}.old")
        [self.score] = from_all_ranks([self._read()] if trainer.is_world_process_zero() else [])

    def offer(self, score: Score) -> bool:
        """Saves the trainer's weights if their score is the best so far, and says whether it was."""
        if self.score and not score.beats(self.score):
            return False
        self.score = score
        self._trainer.save_model(str(self._unfinished))
        if self._trainer.is_world_process_zero():
            write_record(self._unfinished / BEST_RECORD, asdict(score) | {"conditions": self._conditions})
            self._put_in_place()
        return True

    def _put_in_place(self) -> None:
        """New weights are whole once they have their record. This can run again after any kill."""
        if (self._unfinished / BEST_RECORD).exists():
            if self._folder.exists():
                self._folder.rename(self._outdone)
            self._unfinished.rename(self._folder)
        for leftover in filter(Path.exists, (self._outdone, self._unfinished)):
            shutil.rmtree(leftover)

    def _read(self) -> Score | None:
        self._put_in_place()
        if not self._folder.exists():
            return None
        record = read_record(self._folder / BEST_RECORD)
        before = record.pop("conditions")
        if not (changed := [name for name, value in self._conditions.items() if before.get(name) != value]):
            return Score(**record)
        # Still beside the warm start, on which an adapter is based.
        places = (self._folder.with_name(f"{BEST_MODEL}-{number}") for number in count(1))
        kept = self._folder.rename(next(place for place in places if not place.exists()))
        log.warning(f"validation has changed, so the best weights so far are now in {kept}", changed=changed)
        return None
