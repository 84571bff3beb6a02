"""Lets callers who want the same result at the same time share one computation of it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from typing import Any


class SharedWork[T]:
    """Runs one computation for each key, however many callers wait for it. It remembers no result.

    The work stops when its last caller is cancelled. With `outlives_callers` it goes on until it ends or
    `cancel_all` is called, which suits work that stores its result for callers who will try again.
    """

    def __init__(self, *, outlives_callers: bool = False) -> None:
        self._outlives_callers = outlives_callers
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}
        self._callers: Counter[asyncio.Task[T]] = Counter()

    def is_running(self, key: Hashable) -> bool:
        """Whether a call of `result` with this key would join work that is under way."""
        return key in self._tasks

    async def result(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """What `work()` returns or raises. It is called only if no work with this key is under way."""
        if (task := self._tasks.get(key)) is None:
            task = self._tasks[key] = asyncio.create_task(work())
            task.add_done_callback(lambda ended: self._forget(key, ended))
        self._callers[task] += 1
        try:
            return await asyncio.shield(task)
        finally:
            self._callers[task] -= 1
            if not self._callers[task]:
                del self._callers[task]
                if not self._outlives_callers:
                    self._forget(key, task)
                    task.cancel()

    def cancel_all(self) -> None:
        """Stops all the work, for a service that is stopping."""
        for task in self._tasks.values():
            task.cancel()

    def _forget(self, key: Hashable, task: asyncio.Task[T]) -> None:
        if self._tasks.get(key) is task:
            del self._tasks[key]
        if task.done() and not task.cancelled():
            # Or asyncio would log an error that no caller was left to receive.
            task.exception()
