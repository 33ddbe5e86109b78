"""A loaded model: a module that runs as one program, with its weights as constants."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor, new_tensor
from gradwell.deploy.freezing import Frozen, freeze
from gradwell.graph.errors import CaptureError
from gradwell.graph.passes import optimize
from gradwell.graph.program import MOST_PLANS, Program
from gradwell.graph.specs import Dimension, TensorSpec, fit
from gradwell.nn.modules.module import Module


class Model(Module):
    """What `gw.deploy.load` gives. It takes tensors or arrays, by position or by name.

    `inputs` and `outputs` are its specs. To fine-tune it, call `requires_grad_()`: it then runs operation by
    operation wherever gradients are on, and `gw.function` can capture it like any module.
    """

    def __init__(
        self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], returns_tuple: bool
    ) -> None:
        super().__init__()
        self.inputs, self.outputs, self.returns_tuple = tuple(inputs), tuple(outputs), returns_tuple
        self._compiled: _Compiled | None = None

    def compute(self, *tensors: Tensor) -> Sequence[Tensor]:
        """The outputs, by ordinary operations. Each format supplies this."""
        raise NotImplementedError

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        sizes: dict[Dimension, int] = {}
        tensors = [
            fit(spec, str(spec.name), value, sizes)
            for spec, value in zip(self.inputs, self._bind(args, kwargs))
        ]
        results: Sequence[Tensor] | None = None
        if not (modes.interceptors or modes.runs_eagerly):
            if self._compiled is None or not self._compiled.is_current():
                self._compiled = _Compiled(self)
            results = self._compiled.run(tensors, tuple(sizes.values()))
        results = self.compute(*tensors) if results is None else results
        return tuple(results) if self.returns_tuple else results[0]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": None}

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        if len(args) == len(self.inputs) and not kwargs:
            return args
        names = [str(spec.name) for spec in self.inputs]
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            given = ", ".join([f"{len(args)} by position", *map(repr, kwargs)])
            raise TypeError(f"This model takes the inputs {names}, each once, and it got {given}.")
        return [*args, *(kwargs[name] for name in names[len(args) :])]


class _Compiled:
    """The programs for a model's weights as they are now. `run` gives None where `compute` has to run."""

    def __init__(self, model: Model) -> None:
        self._model, self._weights = model, [*model.parameters(), *model.buffers()]
        self._state = self._read_state()
        self._frozen: Frozen | None = None
        self._program = lru_cache(MOST_PLANS)(self._plan)

    def _read_state(self) -> list[tuple[int, int]]:
        return [(each._counter.version, each._address) for each in self._weights]

    def is_current(self) -> bool:
        return self._read_state() == self._state

    def run(self, tensors: Sequence[Tensor], sizes: tuple[int, ...]) -> list[Tensor] | None:
        if modes.grad_enabled and any(each._requires_grad for each in (*tensors, *self._weights)):
            return None
        if (program := self._program(sizes)) is None:
            return None
        tensors, storages = [each.contiguous() for each in tensors], [make() for make in program.makers]
        program.run(*[each._address for each in tensors], *[each.address for each in storages])
        return [
            new_tensor(program.sized(buffer.layout), storage, storage.address, storage)
            for buffer, storage in zip(program.made, storages)
        ]

    def _plan(self, sizes: tuple[int, ...]) -> Program | None:
        if not all(sizes):
            return None
        if self._frozen is None:
            try:
                self._frozen = freeze(self._model, self._model.inputs)
            except CaptureError:  # a shape depends on data
                return None
            self._body = optimize(self._frozen.body)
        values = {symbol.serial: size for symbol, size in zip(self._frozen.sizes.values(), sizes)}
        if self._frozen.assumptions.broken_condition(values) is not None:
            return None
        self._frozen.assumptions.check_rules(values)
        return Program(self._body, values)
