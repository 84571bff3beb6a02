"""Splits, lists and draws one environment's tasks."""

import secrets
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache

from grpc import StatusCode

from env_service.environment import Environment, TaskEntry
from env_service.splits import split_of, stable_hash
from kernel_env.errors import StatusError
from kernel_env.task_choice import difficulty_names, split_name, why_unknown
from kernel_env.v1.env_pb2 import (
    SPLIT_EVAL,
    SPLIT_TRAIN,
    SPLIT_UNSPECIFIED,
    ListTasksRequest,
    ListTasksResponse,
    ResetRequest,
    Split,
)

DEFAULT_PAGE_SIZE = 1_000
MAX_PAGE_SIZE = 10_000
_FILTERS_KEPT = 64

# A split, and the difficulties to keep; none keeps all.
type _Filter = tuple[Split.ValueType, tuple[str, ...]]


class TaskIndex:
    """Answers which tasks there are, and which one a reset gets."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._tasks = list(environment.tasks())
        self._splits: dict[str, Split.ValueType] = {}
        for task in self._tasks:
            if task.id in self._splits:
                raise ValueError(f"the {environment.name} environment has two tasks with the id {task.id!r}")
            self._splits[task.id] = split_of(task.id)
        self._labels = {task.difficulty for task in self._tasks}
        self._difficulties = set(difficulty_names(self._labels))
        self._listing = lru_cache(_FILTERS_KEPT)(self._find_listing)
        self._pool = lru_cache(_FILTERS_KEPT)(self._find_pool)

    def page(self, request: ListTasksRequest) -> ListTasksResponse:
        """One page of the tasks that the request's filters keep."""
        tasks = self._listing(_filter(request.split, request.difficulty))
        token = request.page_token or "0"
        if not (token.isdecimal() and len(token) < 16 and int(token) <= len(tasks)):
            raise StatusError(
                StatusCode.INVALID_ARGUMENT, f"{token[:100]!r} is not a page token of this listing"
            )
        start = int(token)
        end = start + min(request.page_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
        page = ListTasksResponse(next_page_token=str(end) if end < len(tasks) else "")
        for task in tasks[start:end]:
            page.tasks.add(id=task.id, split=self._splits[task.id], difficulty=task.difficulty)
        return page

    async def choose(self, request: ResetRequest) -> str:
        """The task that the request names, or the one that it draws."""
        wanted = _filter(request.split or SPLIT_TRAIN, request.difficulty)
        if request.HasField("task_id"):
            task_id = request.task_id
            if request.only_if_drawable and not await self._could_draw(task_id, wanted):
                why = "it is unknown, flawed, or of another split or difficulty"
                raise StatusError(StatusCode.NOT_FOUND, f"no draw would give {task_id[:200]!r}: {why}")
            if task_id in self._splits or self._environment.has_unlisted_task(task_id):
                return task_id
            message = f"the {self._environment.name} environment has no task {task_id[:200]!r}"
            raise StatusError(StatusCode.NOT_FOUND, message)
        if unknown := why_unknown(wanted[1], self._difficulties):
            raise StatusError(StatusCode.NOT_FOUND, unknown)
        pool = self._pool(wanted)
        for task_id in _draw_order(pool, request.seed if request.HasField("seed") else secrets.randbits(64)):
            if await self._environment.is_drawable(task_id):
                return task_id
        raise StatusError(StatusCode.NOT_FOUND, self._why_no_draw(wanted, pool))

    async def _could_draw(self, task_id: str, wanted: _Filter) -> bool:
        pool = self._pool(wanted)
        place = bisect_left(pool, stable_hash(task_id), key=stable_hash)
        return task_id in pool[place : place + 1] and await self._environment.is_drawable(task_id)

    def _find_listing(self, wanted: _Filter) -> Sequence[TaskEntry]:
        split, names = wanted
        labels = {label for label in self._labels if not names or {*names} & {*difficulty_names(label)}}
        return [
            task
            for task in self._tasks
            if task.difficulty in labels and split in (SPLIT_UNSPECIFIED, self._splits[task.id])
        ]

    def _find_pool(self, wanted: _Filter) -> Sequence[str]:
        """The ids to draw from. Sorting by hash shuffles them the same way, whatever order they loaded in."""
        return sorted((task.id for task in self._listing(wanted)), key=stable_hash)

    def _why_no_draw(self, wanted: _Filter, pool: Sequence[str]) -> str:
        split, names = wanted
        name = self._environment.name
        where = f"in the {split_name(split)} split"
        if names:
            where += f" with difficulty {' or '.join(names)}"
        if pool:
            return (
                f"all {len(pool)} {name} tasks {where} are flawed, broken or can't run here; "
                f"a reset with a task id, such as {pool[0]!r}, shows more"
            )
        return f"none of the {len(self._splits)} {name} tasks is {where}"


def _filter(split: Split.ValueType, difficulty: str) -> _Filter:
    if split not in (SPLIT_UNSPECIFIED, SPLIT_TRAIN, SPLIT_EVAL):
        raise StatusError(StatusCode.INVALID_ARGUMENT, f"unknown split {split}")
    return split, difficulty_names(difficulty)


def _draw_order(pool: Sequence[str], seed: int) -> Iterator[str]:
    """The whole pool, in the order that this seed tries it. Seeds 0 to n - 1 start on n different tasks."""
    size = len(pool)
    # A Fisher-Yates shuffle that notes only the places that it has changed.
    moved: dict[int, int] = {}
    for left in range(size, 0, -1):
        jump = seed + stable_hash(f"round {seed // size}") if left == size else stable_hash(f"{seed} {left}")
        place = jump % left
        yield pool[moved.get(place, place)]
        moved[place] = moved.get(left - 1, left - 1)
