"""Looks at, and ends, a child together with the programs that it started."""

import contextlib
import os
import signal
from dataclasses import dataclass
from pathlib import Path

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Activity:
    # Its own and that of the programs that it has waited for.
    cpu_s: float
    # On a core, or waiting for one.
    runnable: bool
    alive: bool
    stopped: bool = False
    parent: int | None = None


def activity_of(pid: int) -> Activity:
    try:
        stat = Path(f"/proc/{pid}/stat").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return Activity(cpu_s=0.0, runnable=False, alive=False)
    fields = stat.rpartition(b")")[2].split()
    state, ticks = fields[0], sum(map(int, fields[11:15]))
    return Activity(
        cpu_s=ticks * _TICK_S,
        runnable=state == b"R",
        alive=state not in (b"Z", b"X"),
        stopped=state == b"T",
        parent=int(fields[1]),
    )


def group_of(leader: int) -> list[int]:
    """The leader comes first, so that a program that it reaps meanwhile is never counted twice."""
    members = [leader]
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208 - a tenth of the time.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if pid != leader and os.getpgid(pid) == leader:
                members.append(pid)
    return members


def signal_process(pid: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def kill_group(leader: int) -> None:
    for kill in (os.kill, os.killpg):  # A child that was only just forked has no group yet.
        with contextlib.suppress(ProcessLookupError):
            kill(leader, signal.SIGKILL)
