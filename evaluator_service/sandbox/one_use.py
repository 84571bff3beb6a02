"""Gives a child one request, holds it to its limits, and says how it went."""

import asyncio
import enum
import time
from dataclasses import dataclass, replace

from evaluator_service.sandbox import scratch
from evaluator_service.sandbox.child import Child
from evaluator_service.sandbox.errors import ChildEnded, FrameTooLarge
from evaluator_service.sandbox.processes import activity_of, group_of

MAX_OUTPUT_BYTES = 16 * 2**20
_CHECK_INTERVAL_S = 0.05


class Ending(enum.Enum):
    REPLIED = enum.auto()
    TIMED_OUT = enum.auto()
    # Its reply, its output or its scratch folder grew past the limit.
    OVERSIZED = enum.auto()
    DIED = enum.auto()


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    # Empty unless it replied.
    reply: bytes
    # Such as "killed by SIGSEGV". Empty if it replied.
    detail: str
    # The end of what it printed.
    output: str
    # As last sampled, so a very short job has none.
    cpu_s: float = 0.0


@dataclass(frozen=True)
class Limits:
    cpu_s: float
    # Time spent computing or asleep. Time spent waiting for a core is free.
    wall_s: float
    reply_bytes: int


async def use_once(child: Child, request: bytes, limits: Limits, *, starts_programs: bool) -> Outcome:
    exchange = asyncio.create_task(_exchange(child, request, limits.reply_bytes))
    meter = _Meter(child, starts_programs)
    try:
        while True:
            await asyncio.wait([exchange], timeout=_CHECK_INTERVAL_S)
            if exchange.done():
                return replace(exchange.result(), cpu_s=meter.cpu_s)
            if breach := meter.breach_of(limits):
                ending, detail = breach
                return Outcome(ending, b"", detail, child.output.text(), meter.cpu_s)
    finally:
        exchange.cancel()
        child.start_killing()


async def _exchange(child: Child, request: bytes, max_reply_bytes: int) -> Outcome:
    try:
        await child.send(request)
        return Outcome(Ending.REPLIED, await child.receive(None, max_reply_bytes), "", child.output.text())
    except ChildEnded as ended:
        ending = Ending.OVERSIZED if isinstance(ended, FrameTooLarge) else Ending.DIED
        return Outcome(ending, b"", ended.description, ended.output)


class _Meter:
    def __init__(self, child: Child, starts_programs: bool) -> None:
        self._child = child
        self._starts_programs = starts_programs
        self.cpu_s = self._wall_s = 0.0
        self._checked_at = time.monotonic()

    def breach_of(self, limits: Limits) -> tuple[Ending, str] | None:
        self._sample()
        if self.cpu_s > limits.cpu_s:
            return Ending.TIMED_OUT, f"used more than {limits.cpu_s:g} s of CPU time"
        if self._wall_s > limits.wall_s:
            return Ending.TIMED_OUT, f"did not finish within {limits.wall_s:g} s"
        if self._child.output.total_bytes > MAX_OUTPUT_BYTES:
            return Ending.OVERSIZED, f"printed more than {MAX_OUTPUT_BYTES >> 20} MiB"
        if scratch.is_overfull(self._child.folder):
            most = f"{scratch.MAX_SCRATCH_BYTES >> 20} MiB or {scratch.MAX_SCRATCH_ENTRIES} files"
            return Ending.OVERSIZED, f"wrote more than {most}"
        return None

    def _sample(self) -> None:
        pid = self._child.pid
        group = [activity_of(member) for member in (group_of(pid) if self._starts_programs else [pid])]
        computed_s = max(0.0, sum(member.cpu_s for member in group) - self.cpu_s)
        now = time.monotonic()
        # While the service itself is held up, the child may be waiting for it.
        elapsed_s = min(now - self._checked_at, 2 * _CHECK_INTERVAL_S)
        self._checked_at = now
        self.cpu_s += computed_s
        # A child that has just ended is charged nothing, however late the news of it comes.
        asleep = group[0].alive and not any(member.runnable for member in group)
        self._wall_s += max(elapsed_s, computed_s) if asleep else computed_s
