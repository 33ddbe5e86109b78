"""Adafactor."""

from __future__ import annotations

import math
from collections.abc import Callable

from gradwell.core.dtypes import finfo
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import zeros_like
from gradwell.optim.fused import FusedOptimizer, operand, options_among, require_nonnegative, step_count
from gradwell.optim.optimizer import Group, ParamsT


def _root_mean_square(values: Tensor) -> Tensor:
    return values.norm().double() / math.sqrt(max(values.numel(), 1))


class Adafactor(FusedOptimizer):
    """Keeps a matrix's mean squares as one row and one column, and steps in proportion to its size.

    From Shazeer and Stern. `eps` holds the floors of the gradient's size and of the parameter's, and `d`
    is where an update is clipped.
    """

    _own_option = "beta2_decay"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        require_nonnegative(lr=lr, epsilon1=eps[0] or 0, epsilon2=eps[1], weight_decay=weight_decay)
        if not (beta2_decay <= 0 and d >= 1):
            raise ValueError(f"Adafactor needs beta2_decay <= 0 and d >= 1, and not {beta2_decay} and {d}.")
        super().__init__(params, options_among(locals()))

    def _initialize(self, param: Tensor, group: Group) -> None:
        state = self.state[param]
        if "step" in state:
            return
        state["step"] = step_count()
        if param.ndim < 2:
            state["variance"] = zeros_like(param)
        else:
            *batch, rows, columns = param.shape
            state["row_var"] = param.new_zeros((*batch, rows, 1))
            state["col_var"] = param.new_zeros((*batch, 1, columns))

    def _updater(self, group: Group) -> Callable[[Tensor], None]:
        lr, (grad_floor, param_floor) = operand(group["lr"]), group["eps"]

        def step(param: Tensor) -> None:
            self._initialize(param, group)
            state, grad = self.state[param], param._grad
            assert grad is not None
            floor = finfo(param.dtype).eps if grad_floor is None else grad_floor
            count = state["step"].add_(1).double()
            rate, square = (count ** group["beta2_decay"]).to(param.dtype), grad * grad
            if param.ndim < 2:
                variance = state["variance"].lerp_(square, rate)
            else:
                rows = state["row_var"].lerp_(square.mean(-1, keepdim=True), rate)
                columns = state["col_var"].lerp_(square.mean(-2, keepdim=True), rate)
                variance = rows * columns / rows.mean(-2, keepdim=True).clamp(min=floor)
            change = grad * variance.clamp(min=floor * floor).rsqrt()
            size = _root_mean_square(param).clamp(min=param_floor) * count.rsqrt().clamp(max=lr)
            size = size / (_root_mean_square(change) / group["d"]).clamp(min=1)
            if group["weight_decay"]:
                param.mul_(1 - lr * group["weight_decay"])
            param.sub_(change * (-size if group["maximize"] else size))

        return step
