"""Optimisers that give each element a step size of its own: Adagrad, Adadelta, RMSprop and Rprop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradwell.core.tensor import Tensor
from gradwell.ops import update_formulas
from gradwell.ops.creation import full_like, zeros_like
from gradwell.optim.formulaic import FormulaicOptimizer, State
from gradwell.optim.fused import operand, options_among, require_nonnegative
from gradwell.optim.optimizer import Group, ParamsT


class Adagrad(FormulaicOptimizer):
    """Divides the gradient by the root of the sum of all its past squares (Duchi, Hazan and Singer)."""

    _own_option, _formula, _moments = "lr_decay", update_formulas.adagrad, ("sum",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        require_nonnegative(lr=lr, lr_decay=lr_decay, weight_decay=weight_decay, epsilon=eps)
        require_nonnegative(initial_accumulator_value=initial_accumulator_value)
        super().__init__(params, options_among(locals()))
        for group in self.param_groups:
            for param in group["params"]:
                self._initialize(param, group)

    def _first_state(self, param: Tensor, group: Group) -> State:
        # As in PyTorch, a group's own `initial_accumulator_value` isn't consulted.
        return {"sum": full_like(param, self.defaults["initial_accumulator_value"])}

    def _settings(self, state: State, group: Group) -> tuple[Any, ...]:
        lr = operand(group["lr"])
        if group["lr_decay"]:
            lr = lr / (1 + (state["step"].double() - 1) * group["lr_decay"])
        return lr, operand(group["eps"])


class Adadelta(FormulaicOptimizer):
    """Scales the gradient by the size of recent steps over the size of recent gradients (Zeiler)."""

    _own_option, _formula, _moments = "rho", update_formulas.adadelta, ("square_avg", "acc_delta")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_nonnegative(lr=lr, epsilon=eps, weight_decay=weight_decay)
        if not 0 <= rho <= 1:
            raise ValueError(f"Invalid rho value: {rho}")
        super().__init__(params, options_among(locals()))

    def _settings(self, state: State, group: Group) -> tuple[Any, ...]:
        return operand(group["lr"]), 1 - operand(group["rho"]), operand(group["eps"])


class RMSprop(FormulaicOptimizer):
    """Divides the gradient by the root of its running mean square, or with `centered` of its variance."""

    _own_option, _formula = "centered", update_formulas.rmsprop

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_nonnegative(lr=lr, epsilon=eps, momentum=momentum, weight_decay=weight_decay, alpha=alpha)
        super().__init__(params, options_among(locals()))

    @staticmethod
    def _moments_of(group: Group) -> tuple[str, ...]:
        used = {"square_avg": True, "momentum_buffer": group["momentum"] > 0, "grad_avg": group["centered"]}
        return tuple(name for name in used if used[name])

    def _first_state(self, param: Tensor, group: Group) -> State:
        return {name: zeros_like(param) for name in self._moments_of(group)}

    def _updater(self, group: Group) -> Callable[[Tensor], None]:
        moments = self._moments_of(group)
        options = ("momentum_buffer" in moments, "grad_avg" in moments)
        return self._applier(group, moments, options, unused=3 - len(moments))

    def _settings(self, state: State, group: Group) -> tuple[Any, ...]:
        lr, alpha, eps, momentum = (operand(group[name]) for name in ("lr", "alpha", "eps", "momentum"))
        return lr, 1 - alpha, eps, momentum


class Rprop(FormulaicOptimizer):
    """Follows the gradient's sign, in steps that grow while it holds and shrink when it flips.

    `lr` is the first step's size. From Riedmiller and Braun.
    """

    _own_option, _formula, _moments = "etas", update_formulas.rprop, ("prev", "step_size")

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_nonnegative(lr=lr)
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Invalid eta values: {etas[0]}, {etas[1]}")
        super().__init__(params, options_among(locals()))

    def _first_state(self, param: Tensor, group: Group) -> State:
        return {"prev": zeros_like(param), "step_size": full_like(param, float(group["lr"]))}

    def _settings(self, state: State, group: Group) -> tuple[Any, ...]:
        return tuple(operand(each) for each in (*group["etas"], *group["step_sizes"]))
