"""A weight over its largest singular value (Miyato et al., 2018), kept as `NAME_orig`, `NAME_u`, `NAME_v`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gradwell.core.modes import modes, no_grad
from gradwell.core.tensor import Tensor
from gradwell.nn.modules.members import derivation_of, derive, underive
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter
from gradwell.nn.utils.parametrize import AnyModule
from gradwell.ops.normalization import normalize


@dataclass(frozen=True)
class PowerIteration:
    """Estimates the first singular vectors `u` and `v` of a weight, as a matrix with rows along `dim`."""

    steps: int
    dim: int
    eps: float

    @classmethod
    def for_layer(cls, module: Module, steps: int, dim: int | None, eps: float) -> PowerIteration:
        if steps <= 0:
            raise ValueError(f"spectral_norm: n_power_iterations must be positive, not {steps}.")
        # A transposed convolution's outputs lie along the second dimension of its weight.
        return cls(steps, int(getattr(module, "transposed", False) is True) if dim is None else dim, eps)

    def _matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.size(self.dim), -1)

    def start(self, weight: Tensor) -> list[Tensor]:
        sizes = self._matrix(weight).shape
        return [normalize(weight.new_empty(size).normal_(), dim=0, eps=self.eps) for size in sizes]

    def improve(self, weight: Tensor, u: Tensor, v: Tensor, u_first: bool) -> None:
        """PyTorch's two forms of the norm update the vectors in opposite orders."""
        with no_grad():
            matrix = self._matrix(weight)
            updates = [(u, matrix, v), (v, matrix.mH, u)][:: 1 if u_first else -1]
            for target, factor, source in updates * self.steps:
                target.copy_(normalize(factor @ source, dim=0, eps=self.eps))

    def normalized(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """Autograd keeps copies of the vectors, since a second call may come before `backward`."""
        return weight / (u.conj().clone() @ (self._matrix(weight) @ v.clone()))


@dataclass
class SpectralNorm:
    """Both the rule that computes the weight, and the hook that improves the vectors before each call."""

    name: str
    iteration: PowerIteration
    has_run: bool = False

    def names(self) -> list[str]:
        return [f"{self.name}_{part}" for part in ("orig", "u", "v")]

    def __call__(self, module: Module, inputs: Any) -> None:
        if module.training:
            weight, u, v = (getattr(module, name) for name in self.names())
            self.iteration.improve(weight, u, v, u_first=False)
        if not modes.capture:
            self.has_run = True

    def normalized(self, module: Module) -> Tensor:
        return self.iteration.normalized(*[getattr(module, name) for name in self.names()])

    def read(self, module: Module) -> Tensor:
        """Until the first call it is the original's memory, through which programs initialise that."""
        return (
            self.normalized(module)
            if modes.capture or self.has_run
            else getattr(module, self.names()[0]).data
        )

    def write(self, module: Module, value: Any) -> None:
        raise RuntimeError(f"{self.name} is computed from {self.name}_orig: assign that.")


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Divide a weight by an estimate of its largest singular value, improved at each call in training."""
    if derivation_of(module, name):
        raise RuntimeError(f"spectral_norm: {name!r} is computed from other tensors already.")
    rule = SpectralNorm(name, PowerIteration.for_layer(module, n_power_iterations, dim, eps))
    weight, (original, *vectors) = module.get_parameter(name), rule.names()
    module.register_parameter(original, weight)
    for key, vector in zip(vectors, rule.iteration.start(weight.detach())):
        module.register_buffer(key, vector)
    derive(module, name, rule)
    module.register_forward_pre_hook(rule)
    return module


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Make the weight an ordinary parameter again, with its present value."""
    if not isinstance(rule := derivation_of(module, name), SpectralNorm):
        raise ValueError(f"spectral_norm of {name!r} not found in {module._get_name()}.")
    weight = rule.normalized(module).detach()
    module._forward_pre_hooks = {
        key: hook for key, hook in module._forward_pre_hooks.items() if hook is not rule
    }
    underive(module, name, *rule.names())
    module.register_parameter(name, Parameter(weight))
    return module
