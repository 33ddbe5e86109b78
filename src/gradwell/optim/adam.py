"""Adam and AdamW."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradwell.core.dispatch import apply
from gradwell.core.tensor import Tensor
from gradwell.ops.arithmetic import ADD
from gradwell.ops.creation import zeros_like
from gradwell.ops.updates import adam_update
from gradwell.optim.fused import (
    FusedOptimizer,
    decay_of,
    operand,
    require_betas,
    require_nonnegative,
    step_count,
)
from gradwell.optim.optimizer import Group, ParamsT


class Adam(FusedOptimizer):
    """Steps along the running mean of the gradient, divided by the root of its running mean square.

    From Kingma and Ba, "Adam: A Method for Stochastic Optimization". With `amsgrad`, the divisor is the
    largest so far.
    """

    _own_option = "betas"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        require_nonnegative(lr=lr, epsilon=eps, weight_decay=weight_decay)
        require_betas(betas)
        defaults = {
            "lr": lr,
            "betas": tuple(betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _initialize(self, param: Tensor, group: Group) -> None:
        state = self.state[param]
        if "step" not in state:
            state.update(step=step_count(), exp_avg=zeros_like(param), exp_avg_sq=zeros_like(param))
        if group["amsgrad"] and "max_exp_avg_sq" not in state:
            state["max_exp_avg_sq"] = zeros_like(param)

    def _updater(self, group: Group) -> Callable[[Tensor], None]:
        weight_decay, amsgrad = operand(group["weight_decay"]), bool(group["amsgrad"])
        update = adam_update(bool(group["maximize"]), decay_of(group), amsgrad)
        beta1, beta2 = group["betas"]
        settings = (
            operand(group["lr"]),
            weight_decay,
            1 - operand(beta1),
            1 - operand(beta2),
            operand(group["eps"]),
        )

        def step(param: Tensor) -> None:
            state = self.state[param]
            if amsgrad or "step" not in state:
                self._initialize(param, group)
            count, moments = state["step"], (param, state["exp_avg"], state["exp_avg_sq"])
            peak: Any = state["max_exp_avg_sq"] if amsgrad else 0.0
            apply(ADD, (count, 1), (), (count,))
            into = (*moments, peak) if amsgrad else moments
            apply(update, (*moments, peak, param._grad, count, *settings), (), into)

        return step


class AdamW(Adam):
    """`Adam` whose weight decay shrinks the parameters directly, and stays out of the running means."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True
