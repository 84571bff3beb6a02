"""The one error that crosses a service boundary."""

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
        return self.code in RETRYABLE_CODES
