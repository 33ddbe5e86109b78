"""Ready-made parametrizations: weight norm, spectral norm and orthogonality."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gradwell.core.tensor import Tensor
from gradwell.nn.modules.module import Module
from gradwell.nn.utils.orthogonality import Orthogonal
from gradwell.nn.utils.parametrize import AnyModule, register_parametrization
from gradwell.nn.utils.spectral_norm import PowerIteration
from gradwell.nn.utils.weight_norm import slice_lengths
from gradwell.ops.normalization import normalize

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / slice_lengths(direction, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return slice_lengths(weight, self.dim), weight


class _OldKeys:
    """A hook that lets a checkpoint of `nn.utils.weight_norm` load."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, module: Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        old = [f"{prefix}{self.name}_{part}" for part in "gv"]
        for index, key in enumerate(old if all(key in state for key in old) else ()):
            state[f"{prefix}parametrizations.{self.name}.original{index}"] = state.pop(key)


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Train the length of each slice of a weight along `dim` apart from its direction."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(_OldKeys(name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, iteration: PowerIteration) -> None:
        super().__init__()
        self.iteration = iteration
        if weight.ndim > 1:
            u, v = iteration.start(weight)
            replace(iteration, steps=_FIRST_ITERATIONS).improve(weight, u, v, u_first=True)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.iteration.eps)
        if self.training:
            self.iteration.improve(weight, self._u, self._v, u_first=True)
        return self.iteration.normalized(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def _weight_of(module: Module, name: str) -> Tensor:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{module._get_name()} has no parameter or buffer named {name!r}.")
    return weight.detach()


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide a weight by an estimate of its largest singular value, improved at each read in training."""
    iteration = PowerIteration.for_layer(module, n_power_iterations, dim, eps)
    return register_parametrization(module, name, _SpectralNorm(_weight_of(module, name), iteration))


def orthogonal(
    module: AnyModule,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> AnyModule:
    """Keep a matrix's rows or columns, whichever are fewer, orthonormal.

    The map is "matrix_exp", the default for a square or complex matrix; "cayley"; or "householder". With
    `use_trivialization` its result is turned by a fixed square matrix, so training starts near the identity.
    """
    step = Orthogonal(_weight_of(module, name), orthogonal_map, use_trivialization)
    return register_parametrization(module, name, step, unsafe=True)
