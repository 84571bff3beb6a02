"""Reads a kernel's IR: where it stores, which floats it uses, and whether data steers it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from kernel_env.v1.plan_pb2 import CompiledKernel

# Values, and the values that they may come from.
_Flow = tuple[list[Any], list[Any]]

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
# These only compute on their operands, or pass them on.
_HARMLESS = re.compile(
    r"(arith|math)\..*|scf\.(while|yield)|cf\.br|tt\.(addptr|bitcast|broadcast|cat|clampf|dot|expand_dims"
    r"|extern_elementwise|fp_to_fp|join|mulhiui|precise_.*|(reduce|scan)(\.return)?|reshape|splat|split|trans)"
)
# How many operands are the address and mask, the bounds, or the condition.
_LEADING_STEERERS = {"tt.load": 2, "scf.for": 3, "scf.condition": 1, "cf.cond_br": 1}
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
    flows = list(_flows(operations))
    sources = _sources(flows, _is_address)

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
        has_fixed_accesses=traceable and not assembly.strip() and not _is_steered_by_data(operations, flows),
    )


def _is_steered_by_data(operations: list[Any], flows: list[_Flow]) -> bool:
    loaded = {value.id() for op in operations if op.get_name() in _LOADS for value in _results(op)}
    steering = [value.id() for op in operations for value in _steerers(op)]
    return not loaded.isdisjoint(_reach(_sources(flows, lambda value: True), steering))


def _steerers(operation: Any) -> list[Any]:
    """The operands that may decide where it reads or writes, or what runs next. All, unless known not to."""
    name, operands = operation.get_name(), _operands(operation)
    if name in _STORES:
        return [operands[0], *operands[2:]]
    return [] if _HARMLESS.fullmatch(name) else operands[: _LEADING_STEERERS.get(name)]


def _operands(operation: Any) -> list[Any]:
    return [operation.get_operand(index) for index in range(operation.get_num_operands())]


def _results(operation: Any) -> list[Any]:
    return [operation.get_result(index) for index in range(operation.get_num_results())]


def _arguments(block: Any) -> list[Any]:
    return [block.get_argument(index) for index in range(block.get_num_arguments())]


def _is_address(value: Any) -> bool:
    return "!tt." in str(value.get_type())


def _sources(flows: list[_Flow], wanted: Callable[[Any], bool]) -> dict[int, list[int]]:
    """For each value's id, the wanted values that it may directly come from."""
    sources: dict[int, list[int]] = defaultdict(list)
    for targets, origins in flows:
        ids = [origin.id() for origin in origins if wanted(origin)]
        for target in targets:
            sources[target.id()] += ids
    return sources


def _reach(sources: dict[int, list[int]], pending: list[int]) -> set[int]:
    reached: set[int] = set()
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += sources[value]
    return reached


def _flows(operations: list[Any]) -> Iterator[_Flow]:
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
        elif name == "scf.while" and len(blocks) == len(exits) == 2:
            (_, *passed), yielded = exits
            for target, *origins in zip(_arguments(blocks[0]), _operands(operation), yielded, strict=True):
                yield [target], origins
            for origin, *targets in zip(passed, _arguments(blocks[1]), _results(operation), strict=True):
                yield targets, [origin]
        else:
            # A function's entry block holds the parameters, which come from nowhere.
            joins = blocks[1:] if name == "tt.func" else blocks
            targets = [*_results(operation), *(value for block in joins for value in _arguments(block))]
            yield targets, [*_operands(operation), *(value for values in exits for value in values)]
