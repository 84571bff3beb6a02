"""The ways in which an evaluation ends early."""

from typing import Self

from grpc import StatusCode

from kernel_env.errors import StatusError
from kernel_env.v1.verdict_pb2 import Stage
from kernel_env.v1.workers_pb2 import Rejection

# A compiler's whole error when the fault is not the kernel's. Errors that quote a kernel all have a prefix.
PTXAS_KILLED = "ptxas was killed from outside"


class Rejected(Exception):
    """The candidate failed, at this stage and, if known, this line of its source."""

    def __init__(self, stage: Stage.ValueType, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.stage = stage
        self.message = message
        self.line = line

    @classmethod
    def from_proto(cls, rejection: Rejection) -> Self:
        return cls(rejection.stage, rejection.message, rejection.line)

    def to_proto(self) -> Rejection:
        """The form in which it goes from one process to another."""
        return Rejection(stage=self.stage, message=self.message, line=self.line)


class InfrastructureFault(Exception):
    """The evaluator failed, through no fault of the candidate or the task."""


def beyond_interpreter(what: str) -> StatusError:
    """The status for a kernel that may well be right, but that only a GPU can run."""
    return StatusError(
        StatusCode.UNIMPLEMENTED, f"Triton's interpreter can't run this kernel; a GPU can: {what}"
    )
