"""Words a verdict for the model."""

import re

from evaluator_service.plan.weights import Binding
from evaluator_service.rejection import Rejected
from kernel_env.v1 import verdict_pb2 as pb
from kernel_env.v1.verdict_pb2 import StepProfile, Verdict

MAX_PROFILE_LINES = 8
MAX_NAMES = 6
_PATH = re.compile(r"(?<![\w.)\]/])/(?:[\w.@+~-]+/)+")
RETUNING = "autotuning, which every call repeats (define the autotuner once, at module level)"
COPIED = "\nAn output is not contiguous, as the reference's is, so a copy of it counts towards the time."
RACE = (
    "A kernel has a race: it is right when its programs start in order, which a GPU does not promise. "
    "Zero accumulators before the launch, and pass data between programs through separate launches. "
    "With the programs in reverse order:"
)
TUNING_HINT = (
    "\nOn the first call, autotuning runs a kernel many times on the same memory. Yours reads what it "
    "writes, so name that argument in reset_to_zero or restore_value, or write to a new tensor."
)
_BOUNDS = {
    pb.BOUND_MEMORY: "set by memory bandwidth",
    pb.BOUND_COMPUTE: "set by the tensor cores' peak FLOPs",
    pb.BOUND_UNSPECIFIED: "counting only memory bandwidth",
}
_LIMITS = {
    pb.LIMIT_REGISTERS: "registers",
    pb.LIMIT_SHARED_MEMORY: "shared memory",
    pb.LIMIT_THREADS: "the threads of an SM",
    pb.LIMIT_BLOCKS: "the blocks of an SM (each has few warps)",
    pb.LIMIT_GRID: "a grid of only {blocks:,}",
}


def without_folders(text: str) -> str:
    """Libraries name the host's paths in their errors."""
    return _PATH.sub("", text)


def with_printed_cause(error: str, output: str) -> str:
    """MLIR and LLVM print the cause, and raise only that something failed."""
    cause = re.search(r"(?:error|ERROR|Assertion):? (?!Failures have been)(.*)", output)
    return f"{cause[1][:600]} ({error[:200]})" if cause else error


def for_rejection(rejection: Rejected, source: str) -> str:
    message = without_folders(rejection.message)
    lines = source.split("\n")
    if not 0 < rejection.line <= len(lines):
        return message
    return f"line {rejection.line}: {lines[rejection.line - 1].strip()[:200]}\n{message}"


def for_unmatched_weights(binding: Binding) -> str:
    sentences = []
    if binding.unmatched_reference:
        sentences.append(f"No parameter of yours got the reference's {_some(binding.unmatched_reference)}.")
    if binding.unmatched_candidate:
        sentences.append(f"No weight of the reference matches your {_some(binding.unmatched_candidate)}.")
    if sentences:
        sentences.append("Weights are matched by name and shape, then by order of creation and shape.")
    return "\n" + " ".join(sentences) if sentences else ""


def _some(names: tuple[str, ...]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more


def for_checked(verdict: Verdict) -> str:
    return f"Correct on {len(verdict.trials)} trials in Triton's interpreter. With no GPU, it is not timed."


def for_timed(verdict: Verdict, against_compile: bool) -> str:
    baseline_name = "torch.compile" if against_compile else "PyTorch"
    baseline_ms = verdict.compiled_reference_ms if against_compile else verdict.reference_ms
    lines = [
        f"Correct on {len(verdict.trials)} trials. It takes {verdict.candidate_ms:.4g} ms and "
        f"{baseline_name} {baseline_ms:.4g} ms: a speedup of {verdict.speedup:.3g}x."
    ]
    if verdict.HasField("floor_share"):
        lines.append(_floor_line(verdict))
    lines += map(_profile_line, verdict.profile[:MAX_PROFILE_LINES])
    if rest := verdict.profile[MAX_PROFILE_LINES:]:
        lines.append(f"- {len(rest)} more: {sum(entry.device_ms for entry in rest):.3g} ms")
    if verdict.narrow_floats:
        lines.append(f"It uses narrower numbers than the task: {', '.join(verdict.narrow_floats)}.")
    return "\n".join(lines)


def _floor_line(verdict: Verdict) -> str:
    return (
        f"That is {_percent(verdict.floor_share)} of the speed of light: "
        f"the task's floor is {verdict.floor_ms:.3g} ms, {_BOUNDS[verdict.bound]}."
    )


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def _profile_line(entry: StepProfile) -> str:
    calls = f" in {entry.calls} calls" if entry.calls > 1 else ""
    line = f"- {entry.name}: {entry.device_ms:.3g} ms{calls}"
    if entry.triton:
        line += f"; {entry.registers} registers, {entry.spill_bytes} B spilled, {entry.shared_bytes} B shared"
    if entry.HasField("occupancy"):
        line += f"; occupancy {_percent(entry.occupancy.share)}"
        if entry.occupancy.share < 1:
            line += f", limited by {_LIMITS[entry.occupancy.limit].format(blocks=entry.blocks)}"
    return f"{line}; chose {entry.config}" if entry.config else line
