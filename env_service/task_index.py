"""Splits, lists and draws one environment's tasks."""

import secrets
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

from grpc import StatusCode

from env_service.environment import Environment, TaskEntry
from env_service.splits import split_of, stable_hash
from kernel_env.errors import StatusError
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

_Filter = tuple[Split.ValueType, str]


class TaskIndex:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._splits: dict[str, Split.ValueType] = {}
        self._listings: dict[_Filter, list[TaskEntry]] = defaultdict(list)
        self._pools: dict[_Filter, list[str]] = {}
        for task in environment.tasks():
            if task.id in self._splits:
                raise ValueError(f"the {environment.name} environment has two tasks with the id {task.id!r}")
            self._splits[task.id] = split_of(task.id)
            for split in (SPLIT_UNSPECIFIED, self._splits[task.id]):
                for difficulty in {"", task.difficulty.lower()}:
                    self._listings[split, difficulty].append(task)

    def page(self, request: ListTasksRequest) -> ListTasksResponse:
        tasks = self._listings.get(_filter(request.split, request.difficulty), [])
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
        pool = self._pool(wanted)
        for task_id in _draw_order(pool, request.seed if request.HasField("seed") else secrets.randbits(64)):
            if await self._environment.is_drawable(task_id):
                return task_id
        raise StatusError(StatusCode.NOT_FOUND, self._why_no_draw(wanted, pool))

    async def _could_draw(self, task_id: str, wanted: _Filter) -> bool:
        pool = self._pool(wanted)
        place = bisect_left(pool, stable_hash(task_id), key=stable_hash)
        return task_id in pool[place : place + 1] and await self._environment.is_drawable(task_id)

    def _pool(self, wanted: _Filter) -> Sequence[str]:
        if wanted in self._listings and wanted not in self._pools:
            # Shuffled, and the same in whatever order the tasks were loaded.
            self._pools[wanted] = sorted((task.id for task in self._listings[wanted]), key=stable_hash)
        return self._pools.get(wanted, ())

    def _why_no_draw(self, wanted: _Filter, pool: Sequence[str]) -> str:
        split, difficulty = wanted
        name = self._environment.name
        where = f"in the {'eval' if split == SPLIT_EVAL else 'train'} split"
        if difficulty:
            where += f" with difficulty {difficulty[:100]!r}"
        if pool:
            return (
                f"all {len(pool)} {name} tasks {where} are flawed, broken or can't run here; "
                f"a reset with a task id, such as {pool[0]!r}, shows more"
            )
        known = sorted({difficulty for _, difficulty in self._listings if difficulty})
        hint = f"; the difficulties are {', '.join(known[:20])}" if difficulty and known else ""
        return f"none of the {len(self._splits)} {name} tasks is {where}{hint}"


def _filter(split: Split.ValueType, difficulty: str) -> _Filter:
    if split not in (SPLIT_UNSPECIFIED, SPLIT_TRAIN, SPLIT_EVAL):
        raise StatusError(StatusCode.INVALID_ARGUMENT, f"unknown split {split}")
    return split, difficulty.strip().lower()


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
