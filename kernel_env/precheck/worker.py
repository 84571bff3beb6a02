"""The process behind `PrecheckPool`."""

import gc
import signal

from kernel_env.precheck.rules import precheck
from kernel_env.server.worker_loop import answer_requests


def main(cpu_limit_s: float) -> None:
    """Answers code with a serialised verdict, or with nothing if the code passed."""
    # A syntax tree has no cycles, and searching it for them is much of the time that parsing takes.
    gc.freeze()
    gc.set_threshold(100_000)

    def answer(code: bytes) -> bytes:
        # SIGPROF ends the process. It counts CPU time, so a busy machine can't set it off.
        signal.setitimer(signal.ITIMER_PROF, cpu_limit_s)
        verdict = precheck(code.decode(errors="replace"))
        signal.setitimer(signal.ITIMER_PROF, 0)
        return b"" if verdict is None else verdict.SerializeToString()

    answer_requests(answer)
