"""A bounded waiting line for a number of slots, in which clients take turns."""

import asyncio
from collections import OrderedDict

from grpc import StatusCode

from kernel_env.errors import StatusError

# Ordered like a queue, but a cancelled waiter leaves it in constant time.
_Line = OrderedDict[asyncio.Future[None], None]


class FairQueue:
    """Each client has a line of its own, and a free slot goes to the lines in turn."""

    def __init__(self, slots: int, max_waiting: int) -> None:
        self.running = 0
        self.waiting = 0
        self._slots = slots
        self._max_waiting = max_waiting
        self._lines: OrderedDict[str, _Line] = OrderedDict()

    async def acquire(self, client: str) -> None:
        """Waits for a slot. RESOURCE_EXHAUSTED if there is no room to wait."""
        if self.running < self._slots:
            self.running += 1
            return
        if self.waiting >= self._max_waiting:
            self._make_room(client)
        turn = asyncio.get_running_loop().create_future()
        self._lines.setdefault(client, OrderedDict())[turn] = None
        self.waiting += 1
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._leave(client, turn)
            elif turn.exception() is None:
                # It was given a slot just before it was cancelled, so pass the slot on.
                self.release()
            raise

    def release(self) -> None:
        """Gives back a slot that `acquire` took."""
        self.running -= 1
        self._fill_slots()

    def resize(self, slots: int) -> None:
        """Sets the number of slots. Work that is running keeps its slot."""
        self._slots = slots
        self._fill_slots()

    def _fill_slots(self) -> None:
        while self._lines and self.running < self._slots:
            client, line = next(iter(self._lines.items()))
            self._lines.move_to_end(client)
            turn = next(iter(line))
            self._leave(client, turn)
            if not turn.cancelled():
                self.running += 1
                turn.set_result(None)

    def _make_room(self, client: str) -> None:
        """Refuses the newest call of the longest line, so that one client can't keep the others out."""
        full = StatusError(
            StatusCode.RESOURCE_EXHAUSTED,
            f"the evaluator's queue is full, with {self._max_waiting} waiting; try again later",
        )
        longest = max(self._lines, key=lambda name: len(self._lines[name]), default=None)
        if longest is None or len(self._lines[longest]) <= len(self._lines.get(client, ())) + 1:
            raise full
        turn = next(reversed(self._lines[longest]))
        self._leave(longest, turn)
        if not turn.cancelled():
            turn.set_exception(full)

    def _leave(self, client: str, turn: asyncio.Future[None]) -> None:
        line = self._lines.get(client)
        if line is not None and turn in line:
            del line[turn]
            self.waiting -= 1
            if not line:
                del self._lines[client]
