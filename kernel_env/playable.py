"""Finds the tasks that are fit to train on, for trainers that want a fixed list of them."""

from collections.abc import Iterable, Iterator
from itertools import batched

from grpc import StatusCode

from kernel_env.env_client import EnvClient
from kernel_env.errors import StatusError
from kernel_env.v1.env_pb2 import Observation, TaskSummary

_AT_ONCE = 64
# How a reset refuses a task that is flawed, broken, or too large for the evaluator.
_UNFIT_CODES = (StatusCode.NOT_FOUND, StatusCode.FAILED_PRECONDITION)


def first_observations(
    env: EnvClient, tasks: Iterable[TaskSummary], environment: str = "", max_turns: int | None = None
) -> Iterator[Observation | None]:
    """Resets each task in turn, and gives its prompt. None stands for a task that no draw would give."""
    with env.session() as session:
        for batch in batched(tasks, _AT_ONCE):
            resets = [
                session.reset(
                    task.id,
                    split=task.split,
                    environment=environment,
                    max_turns=max_turns,
                    only_if_drawable=True,
                )
                for task in batch
            ]
            for reset in resets:
                try:
                    yield reset.result()
                except StatusError as error:
                    if error.code not in _UNFIT_CODES:
                        raise
                    yield None
