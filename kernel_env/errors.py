"""The error that crosses a service boundary, and the one that stops a start-up."""

from grpc import StatusCode

RETRYABLE_CODES = frozenset({StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED})


class StatusError(Exception):
    """A call that gave no result. Services raise it to end a call, and clients raise it again."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"

    @property
    def retryable(self) -> bool:
        """Whether the same call may succeed later."""
        return self.code in RETRYABLE_CODES


class SetupError(Exception):
    """Options, files or a machine that the user must fix before anything can run."""
