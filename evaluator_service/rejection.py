"""The ways in which an evaluation ends early."""

from kernel_env.v1.verdict_pb2 import Stage

# A compiler's whole error when the fault is not the kernel's. Errors that quote a kernel all have a prefix.
PTXAS_KILLED = "ptxas was killed from outside"


class Rejected(Exception):
    """The candidate failed, at this stage and, if known, this line of its source."""

    def __init__(self, stage: Stage.ValueType, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.stage = stage
        self.message = message
        self.line = line


class InfrastructureFault(Exception):
    """The evaluator failed, through no fault of the candidate or the task."""
