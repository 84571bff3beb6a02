"""Reads a kernel's IR: where it stores, which floats it uses, and whether data steers it."""

import re
from typing import Any

from evaluator_service.untrusted.compiler import number_types
from evaluator_service.untrusted.compiler.dataflow import (
    Flow,
    flows_of,
    operands_of,
    reach,
    results_of,
    sources_of,
)
from kernel_env.v1.plan_pb2 import CompiledKernel

_UPDATES = {"tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_reduce"}
_STORES = {"tt.store", "tt.descriptor_store", "tt.descriptor_scatter"} | _UPDATES
_LOADS = {"tt.load", "tt.descriptor_load", "tt.descriptor_gather"} | _UPDATES
# After these, a pointer could be any pointer.
_UNTRACEABLE = {"tt.int_to_ptr", "tt.ptr_to_int", "tt.call"}
# Triton's front end writes no others, and lower dialects would hide stores and types.
_DIALECTS = {"builtin", "tt", "arith", "math", "scf", "cf", "ub", "gpu"}
_GLUON_DIALECTS = {"ttg", "ttng", "gluon"}
_LAYOUT_CHANGES = {"ttg.convert_layout"}
_LOWER_OPERATORS = {"ttg.barrier", "ttg.local_barrier", "llvm.intr.assume"}
_COMPUTING = re.compile(
    r"math\.|arith\.(add|sub|mul|div|rem|neg|cmp|m(ax|in)(imum|num))f|tt\.(dot|reduce|scan)|ttng\.(warp_group_dot|tc_gen5_mma)"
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


def analyse(module: Any, gluon: bool) -> CompiledKernel:
    """`module` is Triton IR after inlining."""
    name = module.get_entry_func_name()
    entry = module.get_function(name)
    operations: list[Any] = []
    module.walk(operations.append)
    names = {operation.get_name() for operation in operations}
    lower = {n for n in names - _LOWER_OPERATORS if n.split(".")[0] not in _DIALECTS}
    if foreign := {n for n in lower if not (gluon and n.split(".")[0] in _GLUON_DIALECTS)}:
        raise ValueError(f"the IR uses {min(foreign)}, which is not part of triton.language")

    assembly = " ".join(op.get_str_attr("asm_string") or "" for op in operations)
    parameters = [entry.args(index) for index in range(entry.get_num_args())]
    types = ["descriptor" if "tensordesc" in kind else kind for kind in module.get_function_signature(entry)]
    # Gluon's own operators move data in ways that are not followed here.
    traceable = not (names & _UNTRACEABLE or lower - _LAYOUT_CHANGES or _MEMORY_ASM.search(assembly))
    flows = list(flows_of(operations))
    sources = sources_of(flows, _is_address)

    def parameters_behind(accesses: set[str]) -> list[int]:
        if not traceable:
            return [i for i, p in enumerate(parameters) if _is_address(p) or types[i] == "i64"]
        reached = reach(sources, [op.get_operand(0).id() for op in operations if op.get_name() in accesses])
        return [i for i, p in enumerate(parameters) if _is_address(p) and p.id() in reached]

    stored = [value for op in operations if op.get_name() in _STORES for value in operands_of(op)[1:]]
    converts, quantised = number_types.conversions(operations, flows, stored)
    has_open_loop = "scf.while" in names and (
        bool(assembly.strip()) or _is_steered_by_data(operations, flows)
    )
    exchanges = {"tt.atomic_rmw"} if "tt.atomic_rmw exch" in module.str_nodebug() else set()
    return CompiledKernel(
        name=name,
        parameter_types=types,
        stored_parameters=parameters_behind(_STORES),
        loaded_parameters=parameters_behind(_LOADS),
        overwritten_parameters=parameters_behind(_STORES - _UPDATES | exchanges),
        atomic_parameters=parameters_behind(_UPDATES),
        float_types=number_types.floats_in(operations),
        factor_types=number_types.factor_floats(operations),
        stores_converted_floats=converts,
        quantised_types=quantised,
        computes=bool(names & _ALSO_COMPUTING) or any(map(_COMPUTING.match, names)),
        reads_grid_size="tt.get_num_programs" in names,
        has_fixed_accesses=traceable and not assembly.strip() and not _is_steered_by_data(operations, flows),
        may_wait=has_open_loop or "tt.call" in names or bool(re.search(r"\bbra\b", assembly)),
    )


def _is_steered_by_data(operations: list[Any], flows: list[Flow]) -> bool:
    loaded = {value.id() for op in operations if op.get_name() in _LOADS for value in results_of(op)}
    steering = [value.id() for op in operations for value in _steerers(op)]
    return not loaded.isdisjoint(reach(sources_of(flows, lambda value: True), steering))


def _steerers(operation: Any) -> list[Any]:
    """The operands that may decide where it reads or writes, or what runs next. All, unless known not to."""
    name, operands = operation.get_name(), operands_of(operation)
    if name in _STORES:
        return [operands[0], *operands[2:]]
    return [] if _HARMLESS.fullmatch(name) else operands[: _LEADING_STEERERS.get(name)]


def _is_address(value: Any) -> bool:
    return "!tt." in str(value.get_type())
