"""Schedules made of others."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

from gradwell.optim.lr_scheduler.base import LRScheduler
from gradwell.optim.lr_scheduler.plateau import ReduceLROnPlateau
from gradwell.optim.optimizer import Optimizer, StateDict


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name} needs at least one scheduler.")
        for each in schedulers:
            if not hasattr(each, "optimizer"):
                raise TypeError(f"{name} takes schedulers, and not {type(each).__name__}.")
            if isinstance(each, ReduceLROnPlateau):
                raise ValueError(f"{name} has no metric to give ReduceLROnPlateau. Step that one yourself.")
            optimizer = optimizer or each.optimizer
            if each.optimizer is not optimizer:
                raise ValueError(f"All of {name}'s schedulers must belong to the same optimizer.")
        self.optimizer, self._schedulers = schedulers[0].optimizer, schedulers

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"_schedulers": [each.state_dict() for each in self._schedulers]}

    def load_state_dict(self, state_dict: StateDict) -> None:
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)


class ChainedScheduler(_Combined):
    """Steps all of its schedulers in turn, so that their changes multiply."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(schedulers, optimizer)
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()


def _rewind(scheduler: LRScheduler) -> None:
    """Take back the step that a scheduler took when it was made."""
    if isinstance(scheduler, _Combined):
        for each in scheduler._schedulers:
            _rewind(each)
    elif hasattr(scheduler, "last_epoch"):
        scheduler.last_epoch -= 1


class SequentialLR(_Combined):
    """Hands over to the next scheduler at each of the `milestones`. Each starts at its own epoch 0."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"{len(schedulers)} schedulers need one milestone fewer, and got {len(milestones)}."
            )
        self._milestones, self.last_epoch = milestones, last_epoch + 1
        self._set_rates(self._rates("initial_lr"))
        _rewind(self)
        schedulers[0]._initial_step()
        self._last_lr = schedulers[0].get_last_lr()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        current = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            current._update_lr(0)
        else:
            current.step()
        self._last_lr = current.get_last_lr()
