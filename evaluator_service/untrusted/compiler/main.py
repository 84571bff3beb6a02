"""A compiler process: one kernel, then it ends. All of the compiler's private Triton API is here."""

import contextlib
import io
import os
import re
import signal
import tempfile
from pathlib import Path
from typing import Any

from triton import knobs
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget, Language
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST
from triton.compiler import make_backend
from triton.runtime.errors import PTXASError

from evaluator_service.rejection import PTXAS_KILLED
from evaluator_service.sandbox.channel import Channel
from evaluator_service.target import DEFAULT_TARGET
from evaluator_service.untrusted.compiler.analysis import analyse
from kernel_env.v1.plan_pb2 import CompiledKernel, KernelSource
from kernel_env.v1.workers_pb2 import CompileJob

# Below the recorders, whose answers are quick and often final.
NICENESS = 12
MAX_THREADS = 1024
# Columns of tensor memory, which cards have from sm_100 on.
TENSOR_MEMORY_COLUMNS = {107: 576}
USUAL_TENSOR_MEMORY_COLUMNS = 512
_PROGRAM_ID = re.compile(r"%([\w.$-]+) = tt\.get_program_id ([xyz]) : i32")
_REVERSED_ID = r"""%id.\1 = tt.get_program_id \2 : i32
%count.\1 = tt.get_num_programs \2 : i32
%one.\1 = arith.constant 1 : i32
%last.\1 = arith.subi %count.\1, %one.\1 : i32
%\1 = arith.subi %last.\1, %id.\1 : i32"""
_WARM_UP_IR = "module { tt.func public @warm_up() { tt.return } }"


def warm_up() -> None:
    source = KernelSource(ir=_WARM_UP_IR, num_warps=4, num_stages=3, num_ctas=1)
    compile_kernel(CompileJob(source=source, compute_capability=DEFAULT_TARGET.compute_capability))


def serve(channel: Channel) -> None:
    job = CompileJob.FromString(channel.receive())
    os.nice(NICENESS)
    try:
        kernel = compile_kernel(job)
    except PTXASError as error:
        reasons = re.findall(r"(?:error|fatal)\s*: (.*)", str(error))
        kernel = CompiledKernel(error=f"ptxas failed: {'; '.join(reasons[:3])}", skippable=True)
        if getattr(error.__context__, "returncode", 0) in (-signal.SIGKILL, -signal.SIGTERM):
            kernel = CompiledKernel(error=PTXAS_KILLED)
    except (RuntimeError, MemoryError, AssertionError, IndexError, ValueError) as error:
        kernel = CompiledKernel(error=f"{type(error).__name__}: {error}")
    channel.send(kernel.SerializeToString())


def compile_kernel(job: CompileJob) -> CompiledKernel:
    source = job.source
    target = GPUTarget("cuda", job.compute_capability, 32)
    backend = make_backend(target)
    options = backend.parse_options(
        {
            "num_warps": source.num_warps,
            "num_stages": source.num_stages,
            "num_ctas": source.num_ctas,
            "maxnreg": source.max_registers or None,
            "enable_fp_fusion": source.fuse_floats,
            "launch_cooperative_grid": source.cooperative,
            "launch_pdl": source.overlaps_previous,
            **source.options,
        }
    )
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, Language.GLUON if source.gluon else Language.TRITON)
    metadata = {"target": target, **vars(options)}

    text = _PROGRAM_ID.sub(_REVERSED_ID, source.ir) if source.reverse_programs else source.ir
    # The first stage inlines calls. Gluon has no stage before layouts, since its author chose them.
    module = stages["ttgir" if source.gluon else "ttir"](_parse(text, backend), metadata)
    kernel = analyse(module, source.gluon)
    llvm_ir = stages["llir"](module if source.gluon else stages["ttgir"](module, metadata), metadata)
    kernel.shared_bytes, kernel.num_warps = metadata["shared"], metadata["num_warps"]
    columns = TENSOR_MEMORY_COLUMNS.get(job.compute_capability, USUAL_TENSOR_MEMORY_COLUMNS)
    # Checked before the slow stages: oversized configs are also the slowest to assemble.
    if metadata["shared"] > job.shared_memory_bytes:
        kernel.error = (
            f"Out of shared memory: it needs {metadata['shared']} bytes, and a block can have "
            f"{job.shared_memory_bytes}. Use smaller blocks or fewer stages."
        )
    elif (metadata.get("tmem_size") or 0) > columns:
        kernel.error = (
            f"Out of tensor memory: it needs {metadata['tmem_size']} columns, and a block can have "
            f"{columns}. Use smaller blocks."
        )
    elif 32 * metadata["num_warps"] > MAX_THREADS:
        kernel.error = f"num_warps={metadata['num_warps']} is over the limit of {MAX_THREADS // 32}."
    if kernel.error:
        kernel.skippable = True
        return kernel

    knobs.nvidia.dump_ptxas_log = True
    with contextlib.redirect_stdout(io.StringIO()) as log:
        kernel.cubin = stages["cubin"](stages["ptx"](llvm_ir, metadata), metadata)
    kernel.registers = max(map(int, re.findall(r"Used (\d+) registers", log.getvalue())), default=0)
    kernel.spill_bytes = max(map(int, re.findall(r"(\d+) bytes stack frame", log.getvalue())), default=0)
    kernel.name = metadata["name"]
    kernel.num_ctas = source.num_ctas
    kernel.cooperative = source.cooperative
    kernel.overlaps_previous = source.overlaps_previous
    kernel.scratch_bytes = metadata["global_scratch_size"] or 0
    for layout in metadata["tensordesc_meta"] or ():
        kernel.descriptors.add(
            swizzle=layout["swizzle"],
            element_bytes=layout["elem_size"],
            element_type=TMA_DTYPE_DEVICE_TO_HOST[layout["elem_type"]],
            block_shape=layout["block_size"],
            padded_fp4=layout["fp4_padded"],
        )
    if len(kernel.descriptors) != list(kernel.parameter_types).count("descriptor"):
        kernel.error = "This GPU can't take this tensor descriptor as an argument."
    return kernel


def _parse(text: str, backend: Any) -> Any:
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.ttir")
        path.write_text(text)
        module = ir.parse_mlir_module(str(path), context)
    module.context = context
    return module
