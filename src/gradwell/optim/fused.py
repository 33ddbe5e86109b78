"""The frame of the built-in optimisers, which update each parameter with one kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradwell.core.devices import cpu
from gradwell.core.dtypes import float32, get_default_dtype, promote_types
from gradwell.core.modes import enable_grad, modes
from gradwell.core.shapes import as_float
from gradwell.core.tensor import Tensor
from gradwell.ops.checks import unsupported
from gradwell.ops.creation import scalar_tensor
from gradwell.ops.updates import Decay
from gradwell.optim.optimizer import Group, Optimizer, ParamsT, StateDict


def require_nonnegative(**options: float | Tensor) -> None:
    for name, value in options.items():
        if isinstance(value, Tensor) and value.numel() != 1:
            raise ValueError(f"Tensor {name} must be 1-element, and this has shape {tuple(value.shape)}.")
        if not value >= 0:
            raise ValueError(f"Invalid {'learning rate' if name == 'lr' else name + ' value'}: {value}")


def require_betas(betas: tuple[float | Tensor, float | Tensor]) -> None:
    for index in (0, 1):
        beta = betas[index]
        if (isinstance(beta, Tensor) and beta.numel() != 1) or not 0 <= beta < 1:
            raise ValueError(f"Invalid beta parameter at index {index}: {beta}")


def decay_of(group: Group) -> Decay:
    weight_decay = operand(group.get("weight_decay", 0))
    if not isinstance(weight_decay, Tensor) and not weight_decay:
        return "none"
    return "decoupled" if group.get("decoupled_weight_decay") else "coupled"


def options_among(arguments: dict[str, Any]) -> dict[str, Any]:
    """An optimiser's defaults, from the `locals()` of its constructor."""
    return {name: each for name, each in arguments.items() if name not in ("self", "params", "__class__")}


def operand(option: float | Tensor) -> float | Tensor:
    """A hyperparameter as a kernel takes it, so that an int and a float need no second kernel."""
    return option.reshape(()) if isinstance(option, Tensor) else as_float(option)


def step_count(count: float = 0) -> Tensor:
    """In float32 at least, since bfloat16 can't count past 256."""
    return scalar_tensor(count, dtype=promote_types(get_default_dtype(), float32), device=cpu)


class FusedOptimizer(Optimizer):
    """`foreach`, `fused` and `capturable` choose among PyTorch's implementations. Here there is one."""

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        unsupported(type(self).__name__, differentiable=defaults.get("differentiable"))
        if defaults.get("fused") and defaults["foreach"]:
            raise RuntimeError("`fused` and `foreach` cannot be `True` together.")
        super().__init__(params, defaults)

    _own_option: str  # one that every saved group of this kind of optimiser has

    def __setstate__(self, state: dict[str, Any]) -> None:
        """What an older PyTorch saved may lack options, and may count steps in a number."""
        super().__setstate__(state)
        for group in self.param_groups:
            for name, default in self.defaults.items():
                group.setdefault(name, default)
        for each in self.state.values():
            if isinstance(each, dict) and isinstance(each.get("step"), int | float):
                each["step"] = step_count(each["step"])

    def load_state_dict(self, state_dict: StateDict) -> None:
        for group in state_dict["param_groups"]:
            if self._own_option not in group:
                raise KeyError(
                    f"This state has no {self._own_option!r}, so another kind of optimiser than "
                    f"{type(self).__name__} saved it."
                )
        super().load_state_dict(state_dict)

    def initialize_state(self) -> None:
        """Make now the state that the first step would, for each parameter that requires gradients."""
        for group in self.param_groups:
            for param in group["params"]:
                if param.requires_grad:
                    self._initialize(param, group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. A closure is called first, and its loss is returned."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        was_recording, modes.grad_enabled = modes.grad_enabled, False  # `no_grad`, without its cost
        try:
            for group in self.param_groups:
                if group.get("differentiable"):
                    unsupported(type(self).__name__, differentiable=True)
                update = self._updater(group)
                params = [param for param in group["params"] if param._grad is not None]
                if modes.capture:
                    self._capture_updates(group, params, update)
                else:
                    for param in params:
                        update(param)
        finally:
            modes.grad_enabled = was_recording
        return loss

    def _capture_updates(self, group: Group, params: list[Tensor], update: Callable[[Tensor], None]) -> None:
        with modes.capture.making_state():
            for param in params:
                self._initialize(param, group)
        for param in params:
            modes.capture.if_has_grad(param, update)

    def _initialize(self, param: Tensor, group: Group) -> None:
        """Make whatever is missing from a parameter's state."""
        raise NotImplementedError

    def _updater(self, group: Group) -> Callable[[Tensor], None]:
        """The function that updates one parameter of the group."""
        raise NotImplementedError
