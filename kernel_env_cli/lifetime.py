"""Runs a command's coroutine so that it always gets to clean up."""

import asyncio
import os
import signal
from collections.abc import Coroutine
from typing import Any

_PARENT_POLL_S = 0.2


def run_until_stopped[Result](
    main: Coroutine[Any, Any, Result], parent_pid: int | None = None
) -> Result | None:
    """Cancels `main` on each SIGINT, SIGTERM or SIGHUP, or when the parent ends, and then gives None."""

    async def supervise() -> Result | None:
        task = asyncio.create_task(main)
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # `nohup` asks that a hang-up change nothing.
            if stop is not signal.SIGHUP or signal.getsignal(stop) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(stop, task.cancel)
        # Linux can signal a parent's death, but does so when the parent's thread ends, and macOS can't.
        # So poll.
        while parent_pid is not None and not task.done() and not task.cancelling():
            await asyncio.wait([task], timeout=_PARENT_POLL_S)
            if os.getppid() != parent_pid:
                task.cancel()
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    return asyncio.run(supervise())
