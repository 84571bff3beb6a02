"""The process behind `PrecheckPool`: code comes in on standard input, and verdicts go out in order."""

import gc
import signal
import struct
import sys

from kernel_env.precheck import precheck

# Each message is this, then as many bytes. An empty answer means that the code passed.
LENGTH = struct.Struct("<I")


def main(cpu_limit_s: float) -> None:
    # A syntax tree has no cycles, and searching it for them is much of the time that parsing takes.
    gc.freeze()
    gc.set_threshold(100_000)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # A service manager signals every process of a service. This one must last through the drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    while len(header := requests.read(LENGTH.size)) == LENGTH.size:
        code = requests.read(*LENGTH.unpack(header)).decode(errors="replace")
        # SIGPROF ends the process. It counts CPU time, so a busy machine can't set it off.
        signal.setitimer(signal.ITIMER_PROF, cpu_limit_s)
        verdict = precheck(code)
        signal.setitimer(signal.ITIMER_PROF, 0)
        answer = b"" if verdict is None else verdict.SerializeToString()
        answers.write(LENGTH.pack(len(answer)) + answer)
        answers.flush()
