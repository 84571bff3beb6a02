"""Reads from a kernel's IR which number types it computes in."""

import re
from collections.abc import Iterable
from typing import Any

from evaluator_service.untrusted.compiler.dataflow import Flow, operands_of, reach, results_of, sources_of

# How the IR, PTX and libdevice spell each.
_FLOATS = {
    "float64": r"f64",
    "float32": r"f32",
    "float16": r"(?<!b)f16|half",
    "bfloat16": r"bf16",
    "float8_e4m3fn": r"f8E4|e4m3|f[46]E|e2m1",
    "float8_e5m2": r"f8E5|e5m2",
}
# PTX names a type after a dot, as in `cvt.rn.f16x2.f32`. A register's name is its author's own business.
_PTX_TYPES = re.compile(r"\.\w+")
_ELEMENT = re.compile(r"(?:^|[x<])([a-z]+\d+)\w*(?:[,>]|$)")
_SMALL_INTEGERS = {"i8": "int8", "i16": "int16"}
_CONVERSIONS = {"arith.fptosi", "arith.fptoui", "arith.bitcast", "tt.bitcast"}
_OPAQUE = {"tt.extern_elementwise", "tt.elementwise_inline_asm"}
_DOTS = {"tt.dot", "ttng.warp_group_dot", "ttng.tc_gen5_mma"}


def floats_in(operations: list[Any]) -> list[str]:
    """By torch's names."""
    spellings = {str(value.get_type()) for op in operations for value in results_of(op)}
    for op in operations:
        spellings.update(_PTX_TYPES.findall(op.get_str_attr("asm_string") or ""))
        spellings.add("bf16" if op.get_name() == "tt.dot_scaled" else op.get_str_attr("symbol") or "")
    return _floats_spelled(spellings)


def factor_floats(operations: list[Any]) -> list[str]:
    """The float types that its matmuls multiply."""
    return _floats_spelled(str(value.get_type()) for value in _factors(operations))


def _floats_spelled(spellings: Iterable[str]) -> list[str]:
    text = " ".join(spellings)
    return [dtype for dtype, mark in _FLOATS.items() if re.search(mark, text)]


def _factors(operations: list[Any]) -> list[Any]:
    return [value for op in operations if op.get_name() in _DOTS for value in operands_of(op)[:2]]


def conversions(operations: list[Any], flows: list[Flow], stored: list[Any]) -> tuple[bool, list[str]]:
    """Whether it stores integers made from floats, and the small types of those and of its factors."""
    converted = {
        result.id()
        for op in operations
        if op.get_name() in _CONVERSIONS | _OPAQUE and any("f" in _element_of(v) for v in operands_of(op))
        for result in results_of(op)
        if _is_number(result)
    }
    # A comparison keeps nothing of a value's size, and a loaded value nothing of its address.
    sources = sources_of(flows, _is_number)
    carrying = [v for v in stored if _is_number(v) and not converted.isdisjoint(reach(sources, [v.id()]))]
    elements = {_element_of(value) for value in (*carrying, *_factors(operations))}
    return bool(carrying), [name for element, name in _SMALL_INTEGERS.items() if element in elements]


def _element_of(value: Any) -> str:
    """Such as "i8" for `tensor<64x64xi8>`. Empty for a pointer."""
    text = str(value.get_type())
    found = None if "!tt." in text else _ELEMENT.search(text)
    return found[1].removeprefix("x") if found else ""


def _is_number(value: Any) -> bool:
    """Whether it is an integer of more than one bit."""
    element = _element_of(value)
    return element.startswith("i") and element != "i1"
