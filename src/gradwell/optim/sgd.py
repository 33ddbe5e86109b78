"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Callable

from gradwell.core.dispatch import apply
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import zeros_like
from gradwell.ops.updates import Decay, momentum_update, sgd_update
from gradwell.optim.fused import FusedOptimizer, operand, require_nonnegative, step_count
from gradwell.optim.optimizer import Group, ParamsT


class SGD(FusedOptimizer):
    """Gradient descent, with or without momentum.

    >>> x = gw.tensor([1.0], requires_grad=True)
    >>> optimizer = gw.optim.SGD([x], lr=0.25)
    >>> (x * x).sum().backward()
    >>> optimizer.step()
    >>> x.item()
    0.5
    """

    _own_option = "dampening"

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        require_nonnegative(lr=lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(
                f"Nesterov momentum requires a momentum and zero dampening, not {momentum} and {dampening}."
            )
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _initialize(self, param: Tensor, group: Group) -> None:
        if group["momentum"] and self.state[param].get("momentum_buffer") is None:
            self.state[param]["momentum_buffer"] = zeros_like(param)
            if group["dampening"]:  # the first step isn't dampened, and the buffer no longer marks it
                self.state[param]["step"] = step_count()

    def _updater(self, group: Group) -> Callable[[Tensor], None]:
        lr, weight_decay = operand(group["lr"]), operand(group["weight_decay"])
        decay: Decay = "coupled" if isinstance(weight_decay, Tensor) or weight_decay else "none"
        if not group["momentum"]:
            update = sgd_update(bool(group["maximize"]), decay)
            return lambda param: apply(update, (param, param._grad, lr, weight_decay), (), (param,))
        update = momentum_update(bool(group["maximize"]), decay, bool(group["nesterov"]))
        momentum, dampening = operand(group["momentum"]), operand(group["dampening"])

        def step(param: Tensor) -> None:
            state, share = self.state[param], 1 - dampening
            if state.get("momentum_buffer") is None:
                state["momentum_buffer"], share = zeros_like(param), 1.0
            elif "step" in state:
                share = 1 - dampening * (state["step"].add_(1) > 1).double()
            into = (param, state["momentum_buffer"])
            apply(update, (*into, param._grad, lr, weight_decay, momentum, share), (), into)

        return step
