"""Schedules that a user's function gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gradwell.optim.lr_scheduler.base import LRScheduler, Rate, per_group, state_of
from gradwell.optim.optimizer import Optimizer, StateDict

Factor = Callable[[int], float]


class _ByFunction(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        self.lr_lambdas: list[Factor] = per_group("lr_lambda", optimizer, lr_lambda)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"lr_lambdas": [state_of(each) for each in self.lr_lambdas]}

    def load_state_dict(self, state_dict: StateDict) -> None:
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})
        for function, state in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if state:
                vars(function).update(state)


class LambdaLR(_ByFunction):
    """Sets the rate to the first one times `lr_lambda(epoch)`. A list gives each group its own function."""

    def get_lr(self) -> list[Rate]:
        return [rate * factor(self.last_epoch) for rate, factor in zip(self.base_lrs, self.lr_lambdas)]


class MultiplicativeLR(_ByFunction):
    """Multiplies the rate by `lr_lambda(epoch)` every epoch. A list gives each group its own function."""

    def get_lr(self) -> list[Rate]:
        if self._is_initial:
            return self._rates()
        return [rate * factor(self.last_epoch) for rate, factor in zip(self._rates(), self.lr_lambdas)]
