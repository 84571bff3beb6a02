"""Carries the torch.nn layers that `get_init_inputs` returns over to a candidate, as plain values.

A plan holds only tensors, numbers and containers. So a layer travels as a dict, and is built again from that.
"""

from typing import Any

from torch import nn
from torch.utils._pytree import tree_map, tree_map_only

_CLASS = "torch.nn class"
_OWN_ATTRIBUTES = vars(nn.Module()).keys() - {"training"}


def packed(arguments: Any) -> Any:
    return tree_map_only(nn.Module, _pack, arguments)


def unpacked(arguments: Any) -> Any:
    return tree_map(lambda value: _unpack(value) if _is_layer(value) else value, arguments, is_leaf=_is_layer)


def _is_layer(value: object) -> bool:
    return isinstance(value, dict) and _CLASS in value


def _pack(layer: nn.Module) -> dict[str, Any]:
    name = type(layer).__name__
    has_hooks = layer._forward_hooks or layer._forward_pre_hooks
    if getattr(nn, name, None) is not type(layer) or has_hooks:
        raise TypeError(f"a {name} can't be recorded as an argument")
    return {
        _CLASS: name,
        "attributes": {key: value for key, value in vars(layer).items() if key not in _OWN_ATTRIBUTES},
        "parameters": {key: (p, p is not None and p.requires_grad) for key, p in layer._parameters.items()},
        "buffers": dict(layer._buffers),
        "layers": packed(dict(layer._modules)),
    }


def _unpack(parts: dict[str, Any]) -> nn.Module:
    layer: nn.Module = object.__new__(getattr(nn, parts[_CLASS]))
    nn.Module.__init__(layer)
    vars(layer).update(parts["attributes"])
    for name, (tensor, is_learned) in parts["parameters"].items():
        layer.register_parameter(name, None if tensor is None else nn.Parameter(tensor, is_learned))
    layer._buffers.update(parts["buffers"])
    layer._modules.update(unpacked(parts["layers"]))
    return layer
