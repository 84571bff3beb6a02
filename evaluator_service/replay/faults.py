"""Whose fault a failure on the device is."""

import re

# What torch and the driver raise for a bad operator call or a faulting kernel.
DEVICE_ERRORS = (RuntimeError, IndexError, ValueError, TypeError, AttributeError, KeyError, OverflowError)
_HARDWARE = re.compile(r"ECC|NVLink|unknown error|busy or unavailable|system not", re.IGNORECASE)


class TaskFailed(Exception):
    """The reference failed, or is useless, in the trial with this index."""

    def __init__(self, message: str, trial: int = 0) -> None:
        super().__init__(message)
        self.trial = trial


class Disturbed(Exception):
    """The GPU is throttled, or another process computes on it or holds its memory."""


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:400]


def is_hardware(error: BaseException) -> bool:
    """Only for the driver's own messages: an operator's may quote text that the candidate chose."""
    message = first_line(error)
    return message.startswith("CUDA error") and bool(_HARDWARE.search(message))
