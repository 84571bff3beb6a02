"""Asks the env service which tasks it would give to training."""

from collections.abc import Iterable

from grpc import StatusCode

from kernel_env.env_client import EnvClient
from kernel_env.errors import StatusError
from kernel_env.splits import stable_hash

# Each may cost an audit, and none should wait in the evaluator's queue until its retries run out.
_AT_ONCE = 64


def drawable(client: EnvClient, environment: str, task_ids: Iterable[str]) -> set[str]:
    """Those that the service has, in the train split, and finds no flaw in.

    A reset by id asks none of this, so each task is reset by the seed whose draw starts on it. A task
    counts only if the service then gives it.
    """
    pool = sorted((task.id for task in client.list_tasks(environment, split="train")), key=stable_hash)
    wanted, first = set(task_ids), stable_hash("round 0")
    seeds = [(place - first) % len(pool) for place, task_id in enumerate(pool) if task_id in wanted]
    drawn = set()
    with client.session() as session:
        for start in range(0, len(seeds), _AT_ONCE):
            batch = seeds[start : start + _AT_ONCE]
            for answer in [session.reset(seed=seed, environment=environment) for seed in batch]:
                try:
                    drawn.add(answer.result().task_id)
                except StatusError as error:
                    # NOT_FOUND: every task of the split is flawed.
                    if error.code is not StatusCode.NOT_FOUND:
                        raise
    return drawn & wanted
