"""Reads what a module's result depends on, apart from its inputs."""

from typing import Any

import torch

from .judgement import PLAIN_VALUES

# What every module has, and what the guard adds.
_BOOKKEEPING = frozenset({*vars(torch.nn.Module()), "_init_call", "_kernel_checks", "_judged_workloads"})


def stamp(module: torch.nn.Module, tensors: list[torch.Tensor], follows_parameters: bool) -> list[object]:
    """Changes whenever a weight, a mode, an attribute or a layer does. Adds the weights to `tensors`.

    It is taken on every call, so it reads no tensor's contents. For a kernel that `follows_parameters`, a
    write to one is no change.
    """
    found: list[object] = []
    layers = [module]
    for layer in layers:
        found.append((id(layer), layer.training, len(layer._forward_hooks), len(layer._forward_pre_hooks)))
        own = vars(layer)
        attributes = [own[name] for name in own.keys() - _BOOKKEEPING]
        for value in (*layer._parameters.values(), *layer._buffers.values(), *attributes):
            if type(value) is torch.nn.Parameter or type(value) is torch.Tensor:
                tensors.append(value)
                if follows_parameters and type(value) is torch.nn.Parameter:
                    found.append((value.data_ptr(), id(value)))
                else:
                    # A tensor that was made in inference mode has no version, and the check refuses it.
                    found.append((value.data_ptr(), value.is_inference() or value._version))
            else:
                found.append(_setting(value))
        layers += [child for child in layer._modules.values() if child is not None]
    return found


def other_setting(module: torch.nn.Module, judged: torch.nn.Module) -> str | None:
    """How the module differs from the judged one, other than in its mode and its weights' values."""
    layers = dict(module.named_modules())
    if layers.keys() != dict(judged.named_modules()).keys():
        return "layers were added or removed"
    for prefix, usual in judged.named_modules():
        layer = layers[prefix]
        # The outermost module's own hooks run around the kernel too.
        if prefix and (type(layer) is not type(usual) or _hooks(layer) != _hooks(usual)):
            return f"{prefix} was replaced, or has a hook that the kernel would skip"
        settings = _settings(layer)
        for name, value in _settings(usual).items():
            if settings.get(name) != value:
                return f"{f'{prefix}.{name}'.lstrip('.')} is {settings.get(name)}, and was judged as {value}"
    return None


def _hooks(layer: torch.nn.Module) -> object:
    return len(layer._forward_hooks), len(layer._forward_pre_hooks), "forward" in vars(layer)


def _settings(layer: torch.nn.Module) -> dict[str, object]:
    values = vars(layer) | layer._parameters | layer._buffers
    return {name: _setting(value) for name, value in values.items() if name not in _BOOKKEEPING}


def _setting(value: Any) -> object:
    kind = type(value)
    if kind in PLAIN_VALUES:
        return value
    if kind is tuple or kind is list:
        return [_setting(item) for item in value]
    if kind is torch.nn.Parameter or kind is torch.Tensor:
        return f"{value.dtype}{list(value.shape)}"
    return kind.__name__
