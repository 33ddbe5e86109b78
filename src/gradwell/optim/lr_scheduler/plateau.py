"""The schedule that watches a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from gradwell.optim.lr_scheduler.base import LRScheduler, per_group, require_choice
from gradwell.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has failed to improve for more than `patience` epochs.

    An improvement has to exceed `threshold`. After a cut it waits `cooldown` epochs before it counts again.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if not factor < 1:
            raise ValueError(f"The factor must be below 1, and it is {factor}.")
        require_choice("mode", mode, ("min", "max"))
        require_choice("threshold_mode", threshold_mode, ("rel", "abs"))
        self.optimizer, self.min_lrs = optimizer, per_group("min_lr", optimizer, min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._rates()

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        goal = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < goal if self.mode == "min" else value > goal

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Note this epoch's value of the metric."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._improves(value := float(metrics)):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._cut()
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._rates()

    def _cut(self) -> None:
        rates = [float(rate) for rate in self._rates()]
        if len(self.min_lrs) != len(rates):
            if self.default_min_lr is None:
                raise RuntimeError(
                    f"The optimizer now has {len(rates)} parameter groups, and the scheduler's `min_lrs` has "
                    f"{len(self.min_lrs)} values. Give it one for each group."
                )
            self.min_lrs = [self.default_min_lr] * len(rates)
        lower = [max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs)]
        self._set_rates(new if old - new > self.eps else old for old, new in zip(rates, lower))
