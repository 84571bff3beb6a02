"""Turns an exception from recorded code into a stage, a message and a line."""

import traceback

from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure

from evaluator_service.rejection import Rejected
from evaluator_service.untrusted.loading import SOURCE_NAME
from evaluator_service.untrusted.recorder.advice import INDEXED, with_advice
from kernel_env.v1.verdict_pb2 import STAGE_COMPILE, STAGE_FORMAT, STAGE_RUNTIME
from kernel_env.v1.workers_pb2 import Rejection

MAX_MESSAGE_CHARS = 1500


def rejection_for(error: BaseException, source: str, is_task: bool) -> Rejection:
    frames = traceback.walk_tb(error.__traceback__)
    line = [0, *(number for frame, number in frames if frame.f_code.co_filename == SOURCE_NAME)][-1]
    if isinstance(error, Rejected):
        stage, message, line = error.stage, error.message, error.line or line
    elif isinstance(error, SyntaxError) and error.filename == SOURCE_NAME:
        stage, message, line = STAGE_FORMAT, f"SyntaxError: {error.msg}", error.lineno or 0
    elif isinstance(error, CompilationError):
        message, kernel_line = _innermost(error, source)
        stage, line = STAGE_COMPILE, kernel_line or line
    else:
        # A kernel's hash is where Triton first looks its names up.
        compiling = _came_through(error, "make_ir") or _came_through(error, "cache_key")
        stage, message = STAGE_COMPILE if compiling else STAGE_RUNTIME, f"{type(error).__name__}: {error}"
    printable = with_advice(message[:MAX_MESSAGE_CHARS], is_task).encode(errors="replace").decode()
    return Rejection(stage=stage, message=printable, line=line)


def _came_through(error: BaseException, function: str) -> bool:
    return any(frame.f_code.co_name == function for frame, _ in traceback.walk_tb(error.__traceback__))


def _innermost(error: BaseException, source: str) -> tuple[str, int]:
    """The root cause's message, and the deepest line that is in the candidate's own kernels."""
    message, line = "", 0
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, CompilationError):
            failed_assertion = isinstance(cause, CompileTimeAssertionFailure)
            message = cause.error_message or ("tl.static_assert failed" if failed_assertion else message)
            line = _line_in_source(cause, source) or line
        elif _came_through(cause, "__getitem__") and "`_semantic`" in str(cause):
            # Triton iterates over the index, and then blames a missing decorator.
            message = f"{INDEXED}: a value that is known only when the kernel runs"
        else:
            message = f"{type(cause).__name__}: {cause}"
        cause = cause.__cause__
    return message or "Triton refused this.", line


def _line_in_source(error: CompilationError, source: str) -> int:
    """Triton counts from the kernel's `def`, in a dedented copy, so find that copy in the source."""
    kernel = [line.strip() for line in (error.src or "").split("\n")[: getattr(error.node, "lineno", 0)]]
    lines = [line.strip() for line in source.split("\n")]
    starts = [start for start in range(len(lines)) if kernel and lines[start : start + len(kernel)] == kernel]
    return starts[-1] + len(kernel) if starts else 0
