"""Structured logs on standard error. Modules log through `structlog.get_logger()`."""

import sys

import structlog
from structlog.typing import Processor


def configure_logging(level: str = "info", *, as_json: bool | None = None) -> None:
    """Logs JSON Lines, or aligned text where `as_json` is False or a person is watching."""
    terminal = sys.stderr.isatty()
    renderers: list[Processor]
    if not terminal if as_json is None else as_json:
        renderers = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    else:
        # Plain tracebacks, since rich's would print local variables, the token among them.
        plain = structlog.dev.plain_traceback
        renderers = [structlog.dev.ConsoleRenderer(colors=terminal, exception_formatter=plain)]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        # Looked up at each use, so that a progress bar can redirect it.
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
