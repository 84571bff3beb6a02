"""Asks the env service which tasks it would give to training."""

from collections.abc import Iterable

from grpc import StatusCode

from kernel_env.env_client import EnvClient
from kernel_env.errors import StatusError

# Each may cost an audit, and none should wait in the evaluator's queue until its retries run out.
_AT_ONCE = 64


def drawable(client: EnvClient, environment: str, task_ids: Iterable[str]) -> set[str]:
    """Those that the service has, in the train split, and finds no flaw in."""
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
