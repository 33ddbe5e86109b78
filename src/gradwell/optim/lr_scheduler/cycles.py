"""Schedules that rise as well as fall."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from gradwell.optim.lr_scheduler.base import (
    LRScheduler,
    Rate,
    per_group,
    require_choice,
    require_optimizer,
    set_rate,
    state_of,
)
from gradwell.optim.lr_scheduler.decays import falling_cosine
from gradwell.optim.optimizer import Optimizer, StateDict

PerGroup = float | Sequence[float]


def _require_count(name: str, value: object) -> None:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be a positive integer, and it is {value!r}.")


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lowers the rate along half a cosine over `T_0` epochs, then starts again for `T_mult` times as long.

    From Loshchilov and Hutter. `step` also takes a fractional epoch.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        _require_count("T_0", T_0)
        _require_count("T_mult", T_mult)
        if not isinstance(eta_min, int | float):
            raise ValueError(f"eta_min must be a number, and it is {eta_min!r}.")
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        height = falling_cosine(self.T_cur / self.T_i)
        return [self.eta_min + (first - self.eta_min) * height for first in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        if epoch is None and self.last_epoch >= 0:
            epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur % self.T_i, self.T_i * self.T_mult
        elif (epoch := epoch or 0) < 0:
            raise ValueError(f"The epoch can't be negative, and it is {epoch}.")
        else:
            self.T_cur, self.T_i = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
            while self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._update_lr(math.floor(epoch))


class _WithMomentum(LRScheduler):
    """A schedule that can move the momentum, or Adam's first beta, against the rate."""

    def _take_momentum(self, optimizer: Optimizer, low: PerGroup, high: PerGroup, last_epoch: int) -> None:
        if not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(
                f"{type(optimizer).__name__} has no momentum or betas. Pass cycle_momentum=False."
            )
        self.use_beta1 = "betas" in optimizer.defaults
        ranges = zip(per_group("base_momentum", optimizer, low), per_group("max_momentum", optimizer, high))
        if last_epoch == -1:
            for group, (least, most) in zip(optimizer.param_groups, ranges):
                group.update(max_momentum=most, base_momentum=least)

    def _set_momentums(self, momentums: Iterable[float]) -> None:
        for group, momentum in zip(self.optimizer.param_groups, momentums):
            if self.use_beta1:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum


class CyclicLR(_WithMomentum):
    """Moves the rate from `base_lr` to `max_lr` and back in straight lines, over and over (Smith).

    "triangular2" halves the height every cycle, and "exp_range" multiplies it by `gamma` every step. A
    `scale_fn` gives the height instead, from the cycle's or the step's number as `scale_mode` says.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        base_lrs, self.max_lrs = (
            per_group("base_lr", optimizer, base_lr),
            per_group("max_lr", optimizer, max_lr),
        )
        if scale_fn is None:
            require_choice("mode", mode, ("triangular", "triangular2", "exp_range"))
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode, self._scale_fn_custom = mode, gamma, scale_mode, scale_fn
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._take_momentum(optimizer, base_momentum, max_momentum, last_epoch)
            self.base_momentums = per_group("base_momentum", optimizer, base_momentum)
            self.max_momentums = per_group("max_momentum", optimizer, max_momentum)
        if last_epoch == -1:
            for group, rate in zip(optimizer.param_groups, base_lrs):
                set_rate(group, rate)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def scale_fn(self, x: float) -> float:
        """The share of its full height that the triangle has at this cycle or step."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return (
            self.gamma**x
            if self.mode == "exp_range"
            else 0.5 ** (x - 1)
            if self.mode == "triangular2"
            else 1.0
        )

    def get_lr(self) -> list[Rate]:
        cycles, phase = divmod(self.last_epoch / self.total_size, 1)
        height = phase / self.step_ratio if phase <= self.step_ratio else (1 - phase) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            ranges = zip(self.base_momentums, self.max_momentums)
            self._set_momentums(high - (high - low) * height for low, high in ranges)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> StateDict:
        return super().state_dict() | {"_scale_fn_custom": state_of(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: StateDict) -> None:
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})
        if state := state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(state)


class OneCycleLR(_WithMomentum):
    """Raises the rate to `max_lr` over `pct_start` of the steps, then lowers it far below where it began.

    From Smith and Topin. It is stepped after every batch. With `three_phase` it first goes back down as fast
    as it rose.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        require_optimizer(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or else both epochs and steps_per_epoch.")
            _require_count("epochs", epochs)
            total_steps = epochs * steps_per_epoch
        _require_count("The number of steps", total_steps)
        if not isinstance(pct_start, float) or not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be a float between 0 and 1, and it is {pct_start!r}.")
        require_choice("anneal_strategy", anneal_strategy, ("cos", "linear"))
        self.total_steps, self._anneal_func_type, self.cycle_momentum = (
            total_steps,
            anneal_strategy,
            cycle_momentum,
        )
        # The corners of the schedule: a step, and the keys under which a group has its values there.
        rise = pct_start * total_steps - 1
        corners = [(0.0, "initial_lr", "max_momentum"), (rise, "max_lr", "base_momentum")]
        corners += [(2 * rise, "initial_lr", "max_momentum")] * three_phase
        corners += [(total_steps - 1, "min_lr", "max_momentum")]
        keys = ("end_step", "start_lr", "end_lr", "start_momentum", "end_momentum")
        self._schedule_phases: list[StateDict] = [
            dict(zip(keys, (end[0], start[1], end[1], start[2], end[2]))) for start, end in pairwise(corners)
        ]
        for group, peak in zip(optimizer.param_groups, per_group("max_lr", optimizer, max_lr)):
            if last_epoch == -1:
                group.update(
                    initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor
                )
        if cycle_momentum:
            self._take_momentum(optimizer, base_momentum, max_momentum, last_epoch)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        step, start, phases = self.last_epoch, 0.0, self._schedule_phases
        if step > self.total_steps:
            raise ValueError(f"Tried to step {step} times, and the schedule has {self.total_steps} steps.")
        for phase in phases:
            if step <= phase["end_step"] or phase is phases[-1]:
                break
            start = phase["end_step"]
        progress = (step - start) / (phase["end_step"] - start)
        left = falling_cosine(progress) if self._anneal_func_type == "cos" else 1 - progress

        def annealed(kind: str) -> list[Rate]:
            ends = zip(self._rates(phase[f"start_{kind}"]), self._rates(phase[f"end_{kind}"]))
            return [last + (first - last) * left for first, last in ends]

        if self.cycle_momentum:
            self._set_momentums(annealed("momentum"))
        return annealed("lr")
