"""Between torch's values and a plan's."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernel_env.v1.plan_pb2 import Value, Values, View


def torch_name(constant: torch.dtype | torch.memory_format) -> str:
    return str(constant).removeprefix("torch.")


def tensor_on(storage: torch.UntypedStorage, view: View, dtype: torch.dtype | None = None) -> torch.Tensor:
    empty = torch.empty(0, dtype=dtype or getattr(torch, view.dtype), device=storage.device)
    return empty.set_(storage, view.offset, tuple(view.shape), tuple(view.strides))


def bytes_on(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def to_bytes(tensor: torch.Tensor) -> bytes:
    return tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()


def from_bytes(data: bytes) -> torch.Tensor:
    if not data:
        return torch.empty(0, dtype=torch.uint8)
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def among(tree: object) -> list[torch.Tensor]:
    """The tensors in nested lists, tuples and dicts, in order."""
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def outputs_in(returned: object, device: torch.device) -> list[Any]:
    """What `forward` returned, in order. A Python bool or number counts as a tensor without dimensions."""
    leaves = (leaf for leaf in tree_leaves(returned) if leaf is not None)
    return [torch.full((), x, device=device) if type(x) in (bool, int, float) else x for x in leaves]


def encode(value: object, view_of: Callable[[torch.Tensor], View]) -> Value:
    def values(items: Any) -> Values:
        return Values(items=[encode(item, view_of) for item in items])

    match value:
        case None:
            return Value()
        case torch.Tensor():
            return Value(tensor=view_of(value))
        case bool():
            return Value(boolean=value)
        case int():
            return Value(integer=value)
        case float():
            return Value(real=value)
        case str():
            return Value(text=value)
        case list():
            return Value(list=values(value))
        case tuple():
            return Value(tuple=values(value))
        case dict():
            return Value(dict=values(part for pair in value.items() for part in pair))
        case torch.dtype():
            return Value(dtype=torch_name(value))
        case torch.memory_format():
            return Value(memory_format=torch_name(value))
        case torch.device():
            return Value(device=True)
    raise TypeError(f"a {type(value).__name__} can't be recorded as an argument")


def decode(value: Value, tensor_of: Callable[[View], object], device: torch.device) -> Any:
    kind = value.WhichOneof("kind")
    if kind is None:
        return None
    content = getattr(value, kind)
    match kind:
        case "tensor":
            return tensor_of(content)
        case "device":
            return device
        case "dtype" | "memory_format":
            return getattr(torch, content)
        case "list" | "tuple" | "dict":
            items = [decode(item, tensor_of, device) for item in content.items]
            if kind == "dict":
                return dict(zip(items[::2], items[1::2], strict=True))
            return items if kind == "list" else tuple(items)
    return content
