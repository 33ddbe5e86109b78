"""The frame of the optimisers whose update is one of `ops/update_formulas.py`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from gradwell.core.dispatch import apply
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import zeros_like
from gradwell.ops.update_formulas import Function, update_of
from gradwell.optim.fused import FusedOptimizer, decay_of, operand, step_count
from gradwell.optim.optimizer import Group

State = dict[str, Tensor]


class FormulaicOptimizer(FusedOptimizer):
    """A subclass names its formula and its moments, and works out the settings for each step."""

    _formula: ClassVar[Function]
    _moments: tuple[str, ...]

    def _first_state(self, param: Tensor, group: Group) -> State:
        return {name: zeros_like(param) for name in self._moments}

    def _settings(self, state: State, group: Group) -> tuple[Any, ...]:
        """The formula's last operands. The state's step count includes this step."""
        raise NotImplementedError

    def _initialize(self, param: Tensor, group: Group) -> None:
        if "step" not in self.state[param]:
            self.state[param].update(step=step_count(), **self._first_state(param, group))

    def _updater(self, group: Group) -> Callable[[Tensor], None]:
        return self._applier(group, self._moments)

    def _applier(
        self, group: Group, moments: tuple[str, ...], options: tuple[bool, ...] = (), unused: int = 0
    ) -> Callable[[Tensor], None]:
        update = update_of(type(self)._formula, moments, bool(group["maximize"]), decay_of(group), *options)
        weight_decay, stand_ins = operand(group.get("weight_decay", 0)), (0.0,) * unused

        def step(param: Tensor) -> None:
            self._initialize(param, group)
            state = self.state[param]
            into = (param, *(state[name] for name in moments))
            state["step"].add_(1)
            settings = self._settings(state, group)
            apply(update, (*into, *stand_ins, param._grad, weight_decay, *settings), (), into)

        return step
