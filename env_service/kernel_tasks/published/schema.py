"""The parts of the two projects' JSON that a task needs. SOL-ExecBench's extends FlashInfer-Bench's."""

import ast
import keyword
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from env_service.kernel_tasks.published.arithmetic import evaluate, parse_expression
from env_service.kernel_tasks.python_files import bound_names
from kernel_env.task_text import parse_python

ITEM_BYTES = {
    "float64": 8,
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "float4_e2m1": 1,
    "float4_e2m1fn_x2": 1,
    "int64": 8,
    "int32": 4,
    "int16": 2,
    "int8": 1,
    "uint8": 1,
    "bool": 1,
}
_MAX_FIELDS = 256


def _python_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
        raise ValueError(f"{name[:80]!r} is not a Python name")
    return name


def _known_dtype(dtype: str) -> str:
    if dtype not in ITEM_BYTES:
        raise ValueError(f"{dtype[:80]!r} is not one of {', '.join(ITEM_BYTES)}")
    return dtype


# Names and types go into the task's code, so they are checked here.
Name = Annotated[str, AfterValidator(_python_name)]
Size = Annotated[int, Field(ge=0, lt=2**63)]
Scalar = bool | int | float


class Axis(BaseModel):
    type: Literal["const", "var", "expr"]
    value: Size | None = None
    expression: str = ""


class Tensor(BaseModel):
    # Axes, or numbers in digits. None for a Python scalar.
    shape: Annotated[list[str], Field(max_length=16)] | None
    dtype: Annotated[str, AfterValidator(_known_dtype)]
    description: str | None = None

    @property
    def axes(self) -> list[str]:
        return self.shape or []

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def sized(self, sizes: Mapping[str, int]) -> list[int]:
        return [sizes[axis] if axis in sizes else int(axis) for axis in self.axes]

    def elements(self, sizes: Mapping[str, int]) -> int:
        return math.prod(self.sized(sizes))


class Definition(BaseModel):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    op_type: str | None = None
    description: str | None = None
    axes: Annotated[dict[Name, Axis], Field(max_length=_MAX_FIELDS)]
    constraints: Annotated[list[str], Field(max_length=_MAX_FIELDS)] | None = None
    inputs: Annotated[dict[Name, Tensor], Field(min_length=1, max_length=_MAX_FIELDS)]
    outputs: Annotated[dict[str, Tensor], Field(max_length=_MAX_FIELDS)]
    # Python that defines `run`, which takes the inputs in order.
    reference: str
    # A function in the reference that makes inputs.
    custom_inputs_entrypoint: Name | Literal[""] | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for name, axis in self.axes.items():
            if axis.type == "const" and axis.value is None:
                raise ValueError(f"the constant axis {name} has no value")
            if name in self.inputs:
                raise ValueError(f"{name} is both an axis and an input")
        for tensor in (*self.inputs.values(), *self.outputs.values()):
            for size in tensor.axes:
                if size not in self.axes and not (
                    size.isascii() and size.isdigit() and size == str(int(size))
                ):
                    raise ValueError(f"a shape names {size[:80]!r}, which is not an axis")
        for function in filter(None, ("run", self.custom_inputs_entrypoint)):
            if function not in bound_names(self.tree):
                raise ValueError(f"the reference does not define {function}")
        return self

    @cached_property
    def tree(self) -> ast.Module:
        try:
            return parse_python(self.reference.removeprefix("\ufeff"))
        except SyntaxError as error:
            raise ValueError(f"the reference is not Python: {error}") from error

    @cached_property
    def constants(self) -> dict[str, int]:
        return {name: axis.value or 0 for name, axis in self.axes.items() if axis.type == "const"}

    @cached_property
    def variables(self) -> list[str]:
        return [name for name, axis in self.axes.items() if axis.type == "var"]

    @cached_property
    def computed(self) -> dict[str, ast.expr]:
        return {
            name: parse_expression(axis.expression) for name, axis in self.axes.items() if axis.type == "expr"
        }

    def all_sizes(self, given: Mapping[str, int]) -> dict[str, int]:
        """Every axis, from the variable ones. Raises ValueError if one has no whole size."""
        sizes = self.constants | dict(given)
        if missing := [name for name in self.variables if name not in sizes]:
            raise ValueError(f"the axis {missing[0]} has no size")
        for name, expression in self.computed.items():
            size = evaluate(expression, sizes)
            if not 0 <= size < 2**63 or size != int(size):
                raise ValueError(f"the axis {name} is not a whole size")
            sizes[name] = int(size)
        return sizes

    def tensor_bytes(self, sizes: Mapping[str, int]) -> int:
        tensors = (*self.inputs.values(), *self.outputs.values())
        return sum(tensor.elements(sizes) * ITEM_BYTES[tensor.dtype] for tensor in tensors)


class InputSource(BaseModel):
    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: Scalar | None = None
    path: str = ""
    tensor_key: str = ""


class Workload(BaseModel):
    axes: dict[str, Size]
    # An input that is left out is random.
    inputs: dict[str, InputSource] = {}

    def source_of(self, name: str) -> InputSource:
        return self.inputs.get(name) or InputSource()
