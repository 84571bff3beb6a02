"""The worker's end of a `WorkerPool`. It imports only the standard library, so that workers start quickly."""

import signal
import struct
import sys
from collections.abc import Callable

# In both directions, a message is its length in this form and then that many bytes.
LENGTH = struct.Struct("<I")


def framed(message: bytes) -> bytes:
    """The message as it goes through a pipe."""
    return LENGTH.pack(len(message)) + message


def answer_requests(answer: Callable[[bytes], bytes]) -> None:
    """Answers each request on standard input, in order, until the service closes it or dies."""
    # If the service was killed, end quietly and not with a BrokenPipeError's traceback.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # A service manager sends SIGTERM to every process of a service, which needs its workers while it drains.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    requests, answers = sys.stdin.buffer, sys.stdout.buffer
    while len(header := requests.read(LENGTH.size)) == LENGTH.size:
        (size,) = LENGTH.unpack(header)
        if len(request := requests.read(size)) == size:
            answers.write(framed(answer(request)))
            answers.flush()
