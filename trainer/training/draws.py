"""Asks the env service which tasks it would give to training."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice

import structlog
from grpc import StatusCode

from kernel_env.env_client import EnvClient
from kernel_env.errors import SetupError, StatusError
from kernel_env.task_choice import TaskChoice
from trainer.config import TrainConfig

# Asking about a task may run its audit. Too many at once would time out in the evaluator's queue.
_AT_ONCE = 64

log = structlog.get_logger()


def with_chosen_tasks(config: TrainConfig, client: EnvClient) -> TrainConfig:
    """The config with the train split's tasks that `match` and `sample` choose, as its `task_ids`."""
    if not (config.match or config.sample):
        return config
    choice = TaskChoice(
        difficulty=config.difficulty,
        split="train",
        match=config.match,
        sample=config.sample,
        seed=config.seed,
    )
    chosen = [task.id for task in choice.of(client.list_tasks(config.environment))]
    fit = drawable(client, config.environment, chosen)
    if not fit:
        raise SetupError(f"all {len(chosen):,} chosen tasks are flawed, or can't run on this evaluator")
    if len(fit) < len(chosen):
        log.info("leaving out chosen tasks that are flawed or can't run", kept=len(fit), of=len(chosen))
    return replace(config, task_ids=sorted(fit), match="", sample=None)


def drawable(client: EnvClient, environment: str, task_ids: Iterable[str], split: str = "train") -> set[str]:
    """The ids that the service has in the split, and whose audit finds no flaw."""
    wanted, drawn = list(task_ids), set()
    with client.session() as session:
        reset = partial(session.reset, environment=environment, split=split, only_if_drawable=True)
        for start in range(0, len(wanted), _AT_ONCE):
            batch = wanted[start : start + _AT_ONCE]
            for answer in [reset(task_id) for task_id in batch]:
                try:
                    drawn.add(answer.result().task_id)
                except StatusError as error:
                    if error.code is not StatusCode.NOT_FOUND:
                        raise
    return drawn


def first_drawable(
    client: EnvClient, environment: str, task_ids: Iterable[str], count: int, split: str = "train"
) -> list[str]:
    """The first `count` of the ids that are drawable, or all of those. No more are audited than it takes."""
    left, found = iter(task_ids), list[str]()
    while batch := list(islice(left, count - len(found))):
        found += filter(drawable(client, environment, batch, split).__contains__, batch)
    return found
