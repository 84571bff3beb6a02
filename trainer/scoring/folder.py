"""What a scoring run keeps in its folder, and what a resumed run does with it."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from kernel_env.errors import SetupError
from trainer.episode_log import ROLLOUT_LOGS, SCORING_LOG, keep_episodes, read_episodes
from trainer.run.episodes import Episode
from trainer.run.record import SCORING_SETTINGS, TRAINING_SETTINGS, hold, refuse_changes, write_record
from trainer.scoring.settings import Settings
from trainer.summary import Summary

SUMMARY_FILE = "summary.json"
# A run may be extended. The other three are in the run.json of earlier releases; what judges is now asked of
# the service itself, and compared with the episodes.
_NOT_COMPARED = ("episodes", "evaluator", "policy", "baseline")

# Gets the scored episodes that the folder holds, and raises if the run must not go on.
type Check = Callable[[Iterable[Episode]], None]


@contextmanager
def claim(
    folder: Path, settings: Settings, tasks: Sequence[str], count: int, check: Check
) -> Iterator[tuple[list[Episode], int]]:
    """Holds the folder, and yields its episodes, without their text, and the first index not yet reached.

    Failed episodes among the first `count` leave the log, since they will be played again.
    """
    with hold(folder):
        if (folder / TRAINING_SETTINGS).exists() or any(folder.glob(ROLLOUT_LOGS)):
            raise SetupError(f"{folder} holds a training run: give another --out")
        log = folder / SCORING_LOG
        earlier = [episode.without_text() for episode in read_episodes(log)] if log.exists() else []
        reached = max((episode.index + 1 for episode in earlier if episode.index is not None), default=0)
        yield _resume(log, earlier, _record(settings, tasks, count), count, check), reached


def write_summary(folder: Path, summary: Summary) -> None:
    """Writes or replaces summary.json."""
    write_record(folder / SUMMARY_FILE, asdict(summary))


def _resume(
    log: Path, earlier: list[Episode], wanted: dict[str, object], count: int, check: Check
) -> list[Episode]:
    record = log.with_name(SCORING_SETTINGS)
    if all(not episode.is_settled or not episode.turns for episode in earlier):
        # No reply was scored, as after a mistyped model or --max-tokens, so the run may start afresh.
        write_record(record, wanted)
        log.write_bytes(b"")
        return []
    # Earlier releases kept no digest of the tasks' content.
    refuse_changes(record, wanted, ignore=_NOT_COMPARED, if_recorded=["task_content"])
    check(episode for episode in read_episodes(log) if episode.is_settled)
    write_record(record, wanted)

    def stays(episode: Episode) -> bool:
        return episode.is_settled or (episode.index or 0) >= count

    if not all(map(stays, earlier)):
        keep_episodes(log, stays)
    return list(filter(stays, earlier))


def _record(settings: Settings, tasks: Sequence[str], count: int) -> dict[str, object]:
    values = asdict(settings)
    reward_inputs = values.pop("reward_inputs")
    # The digest stands for the tasks that `match` picked.
    del values["match"]
    digest = hashlib.sha256(json.dumps(sorted(tasks)).encode()).hexdigest()[:16]
    return {**values, **reward_inputs, "task_list": f"{len(tasks)}:{digest}", "episodes": count}
