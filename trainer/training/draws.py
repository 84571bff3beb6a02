"""Asks the env service which tasks it would give to training."""

from collections.abc import Iterable

from grpc import StatusCode

from kernel_env.env_client import EnvClient
from kernel_env.errors import StatusError

# Asking about a task may run its audit. Too many at once would time out in the evaluator's queue.
_AT_ONCE = 64


def drawable(client: EnvClient, environment: str, task_ids: Iterable[str]) -> set[str]:
    """The ids that the service has in its train split, and whose audit finds no flaw."""
    wanted, drawn = list(task_ids), set()
    with client.session() as session:
        for start in range(0, len(wanted), _AT_ONCE):
            batch = wanted[start : start + _AT_ONCE]
            for answer in [session.reset(t, environment=environment, only_if_drawable=True) for t in batch]:
                try:
                    drawn.add(answer.result().task_id)
                except StatusError as error:
                    if error.code is not StatusCode.NOT_FOUND:
                        raise
    return drawn
