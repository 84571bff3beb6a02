"""Reads a kernel's IR for what the policy needs: where it stores, and which floats it uses."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kernel_env.v1.plan_pb2 import CompiledKernel

_UPDATES = {"tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_reduce"}
_STORES = {"tt.store", "tt.descriptor_store", "tt.descriptor_scatter"} | _UPDATES
_LOADS = {"tt.load", "tt.descriptor_load", "tt.descriptor_gather"} | _UPDATES
# After these, a pointer could be any pointer.
_UNTRACEABLE = {"tt.int_to_ptr", "tt.ptr_to_int", "tt.call"}
# Triton's front end writes no others, and lower dialects would hide stores and types.
_DIALECTS = {"builtin", "tt", "arith", "math", "scf", "cf", "ub", "gpu"}
_LOWER_OPERATORS = {"ttg.barrier", "ttg.local_barrier", "llvm.intr.assume"}
_COMPUTING = re.compile(
    r"math\.|arith\.(add|sub|mul|div|rem|neg|cmp|m(ax|in)(imum|num))f|tt\.(dot|reduce|scan)"
)
_ALSO_COMPUTING = {"tt.extern_elementwise", "tt.elementwise_inline_asm", "tt.atomic_rmw", "tt.clampf"}
_MEMORY_ASM = re.compile(r"\b(st|atom|red|cp|multimem|sust|sured|call|wmma|tensormap)\b")
_FLOATS = {
    "float64": r"f64",
    "float32": r"f32",
    "float16": r"(?<!b)f16|half",
    "bfloat16": r"bf16",
    "float8_e4m3fn": r"f8E4|e4m3|f[46]E|e2m1",
    "float8_e5m2": r"f8E5|e5m2",
}


def analyse(module: Any) -> CompiledKernel:
    """`module` is Triton IR after inlining."""
    name = module.get_entry_func_name()
    entry = module.get_function(name)
    operations: list[Any] = []
    module.walk(operations.append)
    names = {operation.get_name() for operation in operations}
    if foreign := {n for n in names - _LOWER_OPERATORS if n.split(".")[0] not in _DIALECTS}:
        raise ValueError(f"the IR uses {min(foreign)}, which is not part of triton.language")

    assembly = " ".join(op.get_str_attr("asm_string") or "" for op in operations)
    symbols = " ".join(op.get_str_attr("symbol") or "" for op in operations)
    types = " ".join({str(value.get_type()) for op in operations for value in _results(op)})
    types += " bf16" if any(op.get_name() == "tt.dot_scaled" for op in operations) else ""
    parameters = [entry.args(index) for index in range(entry.get_num_args())]
    traceable = not (names & _UNTRACEABLE or _MEMORY_ASM.search(assembly))
    sources = _address_sources(operations)

    def parameters_behind(accesses: set[str]) -> list[int]:
        reached = _reach(sources, [op.get_operand(0).id() for op in operations if op.get_name() in accesses])
        return [
            i for i, p in enumerate(parameters) if _is_address(p) and (p.id() in reached or not traceable)
        ]

    return CompiledKernel(
        name=name,
        parameter_types=[
            "descriptor" if "tensordesc" in kind else kind for kind in module.get_function_signature(entry)
        ],
        stored_parameters=parameters_behind(_STORES),
        loaded_parameters=parameters_behind(_LOADS),
        float_types=[dtype for dtype, mark in _FLOATS.items() if re.search(mark, types + assembly + symbols)],
        computes=bool(names & _ALSO_COMPUTING) or any(map(_COMPUTING.match, names)),
        reads_grid_size="tt.get_num_programs" in names,
    )


def _operands(operation: Any) -> list[Any]:
    return [operation.get_operand(index) for index in range(operation.get_num_operands())]


def _results(operation: Any) -> list[Any]:
    return [operation.get_result(index) for index in range(operation.get_num_results())]


def _arguments(block: Any) -> list[Any]:
    return [block.get_argument(index) for index in range(block.get_num_arguments())]


def _is_address(value: Any) -> bool:
    return "!tt." in str(value.get_type())


def _address_sources(operations: list[Any]) -> dict[int, list[int]]:
    """For each value's id, the addresses that it may directly come from."""
    sources: dict[int, list[int]] = defaultdict(list)
    for targets, origins in _flows(operations):
        addresses = [origin.id() for origin in origins if _is_address(origin)]
        for target in targets:
            sources[target.id()] += addresses
    return sources


def _reach(sources: dict[int, list[int]], pending: list[int]) -> set[int]:
    reached: set[int] = set()
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += sources[value]
    return reached


def _flows(operations: list[Any]) -> Iterator[tuple[list[Any], list[Any]]]:
    """Pairs of values and the values that they may come from."""
    by_region: dict[int, list[Any]] = defaultdict(list)
    for operation in operations:
        if (block := operation.get_block()) is not None:
            by_region[block.get_parent().id()].append(operation)

    for operation in operations:
        name = operation.get_name()
        inner = [
            op for i in range(operation.get_num_regions()) for op in by_region[operation.get_region(i).id()]
        ]
        blocks = list({op.get_block().id(): op.get_block() for op in inner}.values())
        exits = [_operands(op) for op in inner if re.search(r"yield|condition|return|^cf\.", op.get_name())]
        if name in ("scf.for", "scf.if"):
            # Loops carry load and store pointers side by side, so keep the positions apart.
            results = _results(operation)
            starts = [_operands(operation)[3:]] if name == "scf.for" else []
            carried = [_arguments(blocks[0])[1:]] if name == "scf.for" else []
            for position, result in enumerate(results):
                targets = [result, *(values[position] for values in carried)]
                yield targets, [values[position] for values in (*starts, *exits)]
        else:
            # A function's entry block holds the parameters, which come from nowhere.
            joins = blocks[1:] if name == "tt.func" else blocks
            targets = [*_results(operation), *(value for block in joins for value in _arguments(block))]
            yield targets, [*_operands(operation), *(value for values in exits for value in values)]
