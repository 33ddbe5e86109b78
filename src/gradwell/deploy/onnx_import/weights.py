"""Keeps a file's weights in a tree of modules, so that the state dict has them under the file's names."""

from __future__ import annotations

from gradwell.core.tensor import Tensor
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter

_DEEPEST = 16


class Weights(Module):
    """Those whose names share a prefix."""


def add_weight(root: Module, name: str, tensor: Tensor, is_trained: bool) -> tuple[str, ...]:
    """Gives the parts of the weight's name. One that is taken, as `training` is, ends in an underscore."""
    *parts, last = [part.replace(".", "_") for part in name.split(".", _DEEPEST)]
    module, path = root, []
    for part in parts:
        path.append(part := _free(module, part, may_be_shared=True))
        if part not in module._modules:
            module.add_module(part, Weights())
        module = getattr(module, part)
    if is_trained:
        module.register_parameter(last := _free(module, last), Parameter(tensor, requires_grad=False))
    else:
        module.register_buffer(last := _free(module, last), tensor)
    return (*path, last)


def _free(module: Module, part: str, may_be_shared: bool = False) -> str:
    # Python and modules look for attributes of their own that start with an underscore.
    part = f"weight{part}" if not part or part.startswith("_") else part
    while hasattr(module, part) and not (may_be_shared and part in module._modules):
        part += "_"
    return part


def weight_at(module: Module, path: tuple[str, ...]) -> Tensor:
    for part in path[:-1]:
        module = module._modules[part]  # type: ignore[assignment]
    name = path[-1]
    return module._parameters[name] if name in module._parameters else module._buffers[name]  # type: ignore[return-value]
