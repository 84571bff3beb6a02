"""Turns a batch of solutions into episodes for a warm start, by playing each one as a reply."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self

import structlog
from grpc import StatusCode

from kernel_env.batches import find_file, read_batch, read_candidate
from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError, StatusError
from kernel_env.replies import fenced, plain_lines
from kernel_env.verdicts import MAX_CODE_BYTES
from trainer.rollouts import PlayOptions, start_episode
from trainer.run.episodes import Episode, LoggedTurn

log = structlog.get_logger()

# More would time out in the evaluator's queue.
_AT_ONCE = 64
# This task or this kernel can't be judged here. Any other status is a fault, which stops the run.
_NO_VERDICT = (StatusCode.FAILED_PRECONDITION, StatusCode.UNIMPLEMENTED)


@dataclass(frozen=True)
class Solutions:
    """The candidates of a batch, which nothing has judged yet."""

    # By their task, which is an id or a file's path.
    candidates: Mapping[str, Sequence[str]]

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if this is no batch, as a run's folder or log is not."""
        lines = read_batch(path.absolute()) if path.is_file() else []
        if all(line.problem for line in lines):
            return None
        candidates = defaultdict(list)
        for line in lines:
            try:
                if line.problem:
                    raise SetupError(line.problem)
                if "\n" in (task := line.task.strip()):
                    raise SetupError("a warm start learns only the service's tasks: name one by id or file")
                if len((code := read_candidate(line, path.parent)).encode(errors="replace")) > MAX_CODE_BYTES:
                    raise SetupError(f"the candidate is over {MAX_CODE_BYTES // 1024} KiB")
            except SetupError as error:
                raise SetupError(f"{path}, line {line.line}: {error}") from error
            file = find_file(task, path.parent)
            candidates[str(file.absolute()) if file else task].append(plain_lines(code))
        return cls(candidates)

    def by_id(self, client: EnvClient, environment: str) -> dict[str, list[str]]:
        """A file stands for the service's task whose id is the longest end of its path."""
        served = {task.id for task in client.list_tasks(environment)}
        by_id: dict[str, list[str]] = defaultdict(list)
        for task, candidates in self.candidates.items():
            parts = PurePath(task[:-3] if task.lower().endswith(".py") else task).parts
            ends = ("/".join(parts[start:]) for start in range(len(parts)))
            by_id[next((end for end in (task, *ends) if end in served), task)] += candidates
        return by_id


def play_solutions(
    client: EnvClient, options: PlayOptions, candidates: Mapping[str, Sequence[str]]
) -> Iterator[Episode]:
    """An episode of one turn for each distinct candidate that gets a verdict, with the prompt of GRPO's."""
    replies = [(task, fenced(code)) for task, codes in candidates.items() for code in dict.fromkeys(codes)]
    played = passed = 0
    with client.session() as session:
        for batch in itertools.batched(replies, _AT_ONCE):
            resets = [(start_episode(session, task, options), reply) for task, reply in batch]
            starts = [(reset.result(), reply) for reset, reply in resets]
            for start, reply, step in [(start, reply, session.step(start, reply)) for start, reply in starts]:
                try:
                    turn = LoggedTurn.from_observation(step.result(), reply)
                except StatusError as error:
                    if error.code not in _NO_VERDICT:
                        raise
                    log.warning("a solution got no verdict", task_id=start.task_id, why=error.message)
                    continue
                passed += turn.correct
                yield Episode.from_reset(start, options.environment).with_turn(turn)
            played += len(batch)
            log.info("judging the warm start's solutions", done=f"{played}/{len(replies)}", passed=passed)
