"""Muon."""

from __future__ import annotations

import math
from collections.abc import Callable

from gradwell.core import dtypes
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import zeros_like
from gradwell.optim.fused import FusedOptimizer, operand, options_among, require_nonnegative
from gradwell.optim.optimizer import Group, ParamsT

# What multiplies the learning rate of a matrix with so many rows and columns.
_RATE_SCALES: dict[str | None, Callable[[int, int], float]] = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}


def _rounded(values: Tensor) -> Tensor:
    """PyTorch iterates in bfloat16, and that rounding is a visible part of each step."""
    return values.to(dtypes.bfloat16).float()


def _orthogonalized(matrix: Tensor, group: Group) -> Tensor:
    """Newton and Schulz's iteration, which moves all singular values towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalized(matrix.T, group).T
    linear, cubic, quintic = group["ns_coefficients"]
    matrix = _rounded(matrix)
    matrix = _rounded(matrix / _rounded(matrix.norm().clamp(min=group["eps"])))
    for _ in range(group["ns_steps"]):
        gram = _rounded(matrix @ matrix.T)
        polynomial = _rounded(cubic * gram + quintic * (gram @ gram))
        matrix = _rounded(linear * matrix + polynomial @ matrix)
    return matrix


class Muon(FusedOptimizer):
    """Steps along the momentum made nearly orthogonal (Jordan et al.). It takes matrices only."""

    _own_option = "ns_steps"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        require_nonnegative(lr=lr, momentum=momentum, weight_decay=weight_decay)
        super().__init__(params, options_among(locals()))

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        if (choice := param_group["adjust_lr_fn"]) not in (None, *_RATE_SCALES):
            raise ValueError(f"adjust_lr_fn is None or one of {list(_RATE_SCALES)}, and not {choice!r}.")
        for param in param_group["params"]:
            if param.ndim != 2:
                raise ValueError(f"Muon takes 2D parameters only, and one has shape {tuple(param.shape)}.")

    def _initialize(self, param: Tensor, group: Group) -> None:
        if "momentum_buffer" not in self.state[param]:
            self.state[param]["momentum_buffer"] = zeros_like(param)

    def _updater(self, group: Group) -> Callable[[Tensor], None]:
        lr, momentum = operand(group["lr"]), group["momentum"]
        scale = _RATE_SCALES[group["adjust_lr_fn"] or "original"]

        def step(param: Tensor) -> None:
            self._initialize(param, group)
            grad = param._grad
            assert grad is not None
            velocity = self.state[param]["momentum_buffer"].lerp_(grad, 1 - momentum)
            change = _orthogonalized(grad.lerp(velocity, momentum) if group["nesterov"] else velocity, group)
            param.mul_(1 - lr * group["weight_decay"])
            param.sub_(change.to(param.dtype) * (lr * scale(*param.shape)))

        return step
