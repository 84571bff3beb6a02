"""Names what judges kernels: GPUs, or one of the two stand-ins for them, the interpreter and the mock."""

from collections import Counter

from kernel_env.v1.evaluator_pb2 import (
    BACKEND_GPU,
    BACKEND_INTERPRETER,
    BACKEND_MOCK,
    Backend,
    GetCapabilitiesResponse,
)

_PHRASES = {BACKEND_GPU: "a GPU", BACKEND_INTERPRETER: "the interpreter", BACKEND_MOCK: "the mock"}


def backend_name(backend: Backend.ValueType) -> str:
    """The back end as logs and flags spell it: "gpu", "interpreter" or "mock"."""
    return Backend.Name(backend).removeprefix("BACKEND_").lower()


def backend_phrase(backend: Backend.ValueType) -> str:
    """The back end as a sentence names it, such as "the interpreter"."""
    return _PHRASES.get(backend, "an unknown back end")


def judged_by(capabilities: GetCapabilitiesResponse) -> str:
    """What judges, for a person to read, such as "2 x NVIDIA H100 (Triton 3.9.0)"."""
    if capabilities.backend == BACKEND_MOCK:
        return "the mock (nothing is run)"
    triton = f"Triton {capabilities.triton_version}"
    if capabilities.backend != BACKEND_GPU:
        return f"{backend_phrase(capabilities.backend)} ({triton}; nothing is timed)"
    cards = Counter(gpu.name for gpu in capabilities.gpus)
    named = (name if count == 1 else f"{count} x {name}" for name, count in cards.items())
    return f"{', '.join(named)} ({triton})"
