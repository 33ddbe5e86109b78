"""A weight as a length and a direction (Salimans and Kingma, 2016), kept as `NAME_g` and `NAME_v`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gradwell.core.shapes import wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.nn.modules.members import derivation_of, derive, underive
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter
from gradwell.nn.utils.parametrize import AnyModule
from gradwell.ops.statistics import vector_norm


def slice_lengths(weight: Tensor, dim: int | None) -> Tensor:
    """The length of each slice along `dim`. As in PyTorch, -1 means what None does: that of the whole."""
    if dim is None or dim == -1:
        return vector_norm(weight)
    others = [each for each in range(weight.ndim) if each != wrap_dim(dim, weight.ndim)]
    return vector_norm(weight, 2, others, True) if others else weight.abs()


@dataclass(frozen=True)
class WeightNorm:
    name: str
    dim: int | None

    def read(self, module: Module) -> Tensor:
        length, direction = getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v")
        return direction * (length / slice_lengths(direction, self.dim))

    def write(self, module: Module, value: Any) -> None:
        raise RuntimeError(f"{self.name} is computed from {self.name}_g and {self.name}_v: assign those.")


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Train the length of each slice of a weight along `dim` apart from its direction."""
    if derivation_of(module, name):
        raise RuntimeError(f"weight_norm: {name!r} is computed from other tensors already.")
    weight = module.get_parameter(name).detach()
    module.register_parameter(f"{name}_g", Parameter(slice_lengths(weight, dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    derive(module, name, WeightNorm(name, dim))
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Make the weight an ordinary parameter again, with its present value."""
    if not isinstance(derivation_of(module, name), WeightNorm):
        raise ValueError(f"weight_norm of {name!r} not found in {module._get_name()}.")
    weight = getattr(module, name).detach()
    underive(module, name, f"{name}_g", f"{name}_v")
    module.register_parameter(name, Parameter(weight))
    return module
