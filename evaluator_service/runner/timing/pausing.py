"""Stops spare runners for the length of a timed run.

A spare takes seconds to load its libraries, and the GPU switches to it for each small thing that they do.
That adds a millisecond or more to any run, and no lock could get between those steps.
"""

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Sequence

from evaluator_service.sandbox.processes import activity_of, signal_process

# A process stops only once its call into the driver has returned.
MAX_STOP_WAIT_S = 0.2
POLL_S = 2e-4
# For what it had queued on the GPU.
DRAIN_S = 1e-3


class StartingSpares:
    """This GPU's spare runners that are still starting."""

    def __init__(self, pids: Sequence[int] = (), can_wait: bool = False) -> None:
        self.pids = pids
        # Another spare is ready, so these are in no hurry.
        self.can_wait = can_wait

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Does nothing inside a block that has paused them already."""
        pids, self.pids = self.pids, ()
        try:
            with paused(pids):
                yield
        finally:
            self.pids = pids

    def paused_for_a_series(self) -> contextlib.AbstractContextManager[None]:
        """A pause takes as long as a typical run, so a series shares one, unless a spare is needed soon."""
        return self.paused() if self.can_wait else contextlib.nullcontext()


@contextlib.contextmanager
def paused(spares: Sequence[int]) -> Iterator[None]:
    """If this process ends inside the block, the service lets them go on."""
    # One may have ended since the job was sent, and its id may be someone else's by now.
    siblings = [pid for pid in spares if activity_of(pid).parent == os.getppid()]
    try:
        for pid in siblings:
            signal_process(pid, signal.SIGSTOP)
        if siblings:
            _wait_until_stopped(siblings)
        yield
    finally:
        for pid in siblings:
            signal_process(pid, signal.SIGCONT)


def _wait_until_stopped(pids: Sequence[int]) -> None:
    end = time.monotonic() + MAX_STOP_WAIT_S
    while time.monotonic() < end and any(a.alive and not a.stopped for a in map(activity_of, pids)):
        time.sleep(POLL_S)
    time.sleep(DRAIN_S)
