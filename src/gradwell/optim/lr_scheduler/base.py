"""What all schedulers share. Their attributes have PyTorch's names, since they are the state dict's keys."""

from __future__ import annotations

from collections.abc import Iterable
from types import FunctionType
from typing import Any

from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.optim.optimizer import Group, Optimizer, StateDict

Rate = Any  # a float, or a tensor of one element


def detached(rate: Rate) -> Rate:
    return rate.clone() if isinstance(rate, Tensor) else rate


def set_rate(group: Group, rate: Rate) -> None:
    """A tensor is written in place, since a graph may be reading it."""
    if isinstance(group["lr"], Tensor):
        group["lr"].fill_(float(rate))
    else:
        group["lr"] = rate


def require_optimizer(optimizer: Optimizer) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
    return optimizer


def per_group(name: str, optimizer: Optimizer, value: Any) -> list[Any]:
    """An option that is given once for all groups, or as a list with an entry for each."""
    count = len(require_optimizer(optimizer).param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"The optimizer has {count} parameter groups, and {name} has {len(values)} values.")
    return [detached(each) for each in values]


def require_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is one of {list(choices)}, and not {value!r}.")


def state_of(function: Any) -> dict[str, Any] | None:
    """What is saved of a user's function: a callable object's attributes, and never code."""
    return (
        None
        if isinstance(function, FunctionType) or not hasattr(function, "__dict__")
        else dict(vars(function))
    )


class LRScheduler:
    """The base of schedulers. A subclass defines `get_lr`, which gives each group's rate at `last_epoch`.

    Call `step` after the optimiser's, and outside any captured function.

    >>> optimizer = gw.optim.SGD([gw.zeros(1)], lr=1.0)
    >>> scheduler = gw.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)
    >>> scheduler.step()
    >>> scheduler.get_last_lr()
    [0.5]
    """

    _is_initial = _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = require_optimizer(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", detached(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"To resume at last_epoch={last_epoch}, param_groups[{index}] needs an 'initial_lr'. "
                    "Load the optimizer's state first."
                )
        self.base_lrs = self._rates("initial_lr")
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def _rates(self, key: str = "lr") -> list[Rate]:
        return [detached(group[key]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[Rate]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            set_rate(group, rate)
        self._last_lr = self._rates()

    def get_lr(self) -> list[Rate]:
        """The rates for `step` to set. To read the current ones, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} doesn't define `get_lr`.")

    def get_last_lr(self) -> list[Rate]:
        """Each group's rate, as this scheduler last set it."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Go on to the next epoch, or jump to a given one."""
        if epoch is not None:
            warn("step(epoch) is deprecated: it sets the rates afresh, and undoes other schedulers' changes.")
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        compute = self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)
        self._get_lr_called_within_step = True
        try:
            self._set_rates(compute())
        finally:
            self._get_lr_called_within_step = False

    def state_dict(self) -> StateDict:
        """All attributes but the optimiser, whose state is saved apart."""
        return {name: each for name, each in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take over what `state_dict` gave."""
        vars(self).update(state_dict)
