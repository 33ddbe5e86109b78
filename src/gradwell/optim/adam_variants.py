"""Adam's relatives: Adamax, NAdam and RAdam. What follows from the step count is worked out in float64."""

from __future__ import annotations

from typing import Any

from gradwell.core.tensor import Tensor
from gradwell.ops import update_formulas
from gradwell.ops.comparison import where
from gradwell.optim.formulaic import FormulaicOptimizer, State
from gradwell.optim.fused import operand, options_among, require_betas, require_nonnegative, step_count
from gradwell.optim.optimizer import Group, ParamsT


class Adamax(FormulaicOptimizer):
    """`Adam` with a fading maximum of the gradient's size as its divisor (Kingma and Ba)."""

    _own_option, _formula, _moments = "betas", update_formulas.adamax, ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        require_nonnegative(lr=lr, epsilon=eps, weight_decay=weight_decay)
        require_betas(betas)
        super().__init__(params, options_among(locals()))

    def _settings(self, state: State, group: Group) -> tuple[Any, ...]:
        beta1, beta2 = map(operand, group["betas"])
        lr = operand(group["lr"]) / (1 - beta1 ** state["step"].double())
        return lr, 1 - beta1, beta2, operand(group["eps"])


class NAdam(FormulaicOptimizer):
    """`Adam` with Nesterov's look ahead, and a momentum that rises at `momentum_decay` (Dozat)."""

    _own_option, _formula = "momentum_decay", update_formulas.blended_adam
    _moments = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_nonnegative(lr=lr, epsilon=eps, weight_decay=weight_decay, momentum_decay=momentum_decay)
        require_betas(betas)
        super().__init__(params, options_among(locals()))

    def _first_state(self, param: Tensor, group: Group) -> State:
        return {"mu_product": step_count(1), **super()._first_state(param, group)}

    def _settings(self, state: State, group: Group) -> tuple[Any, ...]:
        (beta1, beta2), step = map(operand, group["betas"]), state["step"].double()
        now, ahead = (beta1 * (1 - 0.5 * 0.96 ** (at * group["momentum_decay"])) for at in (step, step + 1))
        product = state["mu_product"].mul_(now.to(state["mu_product"].dtype)).double()
        shares = (1 - now) / (1 - product), ahead / (1 - product * ahead)
        reach = (1 - beta2**step).rsqrt()
        return operand(group["lr"]), 1 - beta1, 1 - beta2, operand(group["eps"]), reach, *shares


class RAdam(FormulaicOptimizer):
    """`Adam` that trusts its mean square only as far as there are steps behind it (Liu et al.)."""

    _own_option, _formula, _moments = "betas", update_formulas.blended_adam, ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_nonnegative(lr=lr, epsilon=eps, weight_decay=weight_decay)
        require_betas(betas)
        super().__init__(params, options_among(locals()))

    def _settings(self, state: State, group: Group) -> tuple[Any, ...]:
        (beta1, beta2), step = map(operand, group["betas"]), state["step"].double()
        # How many gradients the mean square is worth: in the limit, and now.
        limit, empty = 2 / (1 - beta2) - 1, beta2**step
        length = limit - 2 * step * empty / (1 - empty)
        trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        is_trusted = length > 5
        share = where(is_trusted, (trust * (1 - empty)).sqrt(), 1.0) / (1 - beta1**step)
        reach = is_trusted.double()
        eps = reach * operand(group["eps"]) + (1 - reach)
        return operand(group["lr"]), 1 - beta1, 1 - beta2, eps, reach, 0.0, share
