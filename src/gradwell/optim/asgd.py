"""Averaged stochastic gradient descent."""

from __future__ import annotations

from typing import Any

from gradwell.core.tensor import Tensor
from gradwell.ops import update_formulas
from gradwell.optim.formulaic import FormulaicOptimizer, State
from gradwell.optim.fused import operand, options_among, require_nonnegative, step_count
from gradwell.optim.optimizer import Group, ParamsT


class ASGD(FormulaicOptimizer):
    """Descends at a falling rate, and keeps in its state's "ax" the mean of the parameters since step `t0`.

    From Polyak and Juditsky.
    """

    _own_option, _formula, _moments = "lambd", update_formulas.asgd, ("ax",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        require_nonnegative(lr=lr, weight_decay=weight_decay)
        super().__init__(params, options_among(locals()))

    def _first_state(self, param: Tensor, group: Group) -> State:
        rates = {"eta": step_count(float(group["lr"])), "mu": step_count(1)}
        return rates | super()._first_state(param, group)

    def _settings(self, state: State, group: Group) -> tuple[Any, ...]:
        """Each step uses the rates that the last one left."""
        lr, pull, step = operand(group["lr"]), operand(group["lambd"]), state["step"].double()
        settings = state["eta"].double().clone(), pull, state["mu"].double().clone()
        state["eta"].copy_(lr / (1 + pull * lr * step) ** group["alpha"])
        state["mu"].copy_(1 / (step - group["t0"]).clamp(min=1))
        return settings
