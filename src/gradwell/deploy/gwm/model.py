"""A saved graph as a module, with its weights under their state-dict names."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor, allocate
from gradwell.deploy.freezing import freeze
from gradwell.deploy.gwm import graph
from gradwell.deploy.gwm.checking import check
from gradwell.deploy.gwm.fields import MISTAKES, explain, require, shown
from gradwell.deploy.gwm.parsing import parse
from gradwell.deploy.gwm.replay import replay
from gradwell.deploy.model import Model
from gradwell.graph.assumptions import concrete, is_symbolic
from gradwell.graph.program import MOST_PLANS
from gradwell.graph.specs import TensorSpec
from gradwell.graph.symbols import Number, substitute
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter
from gradwell.ops.autocasting import autocasting
from gradwell.ops.interchange import as_array
from gradwell.serialization.files import File

Compute = Callable[[Module, Sequence[Tensor]], list[Tensor]]


class SavedModel(Model):
    """The model in a `.gwm` file. `as_original` brings back its nested results and trainable parameters."""

    def __init__(
        self, document: dict[str, Any], arrays: dict[str, np.ndarray], as_original: bool = False
    ) -> None:
        saved = parse(document)
        check(saved, saved.examples)
        super().__init__(_specs(saved.inputs), _specs(saved.outputs), saved.returns_tuple)
        self._example_sizes, self._nesting = saved.examples, saved.nesting if as_original else None
        self._document, self._replay = json.dumps(document), _computation(saved)
        require(arrays.keys() == {each.name for each in saved.weights}, "its tensors aren't just its weights")
        for weight in saved.weights:
            _attach(self, weight, _tensor(weight, arrays[weight.name]), as_original and weight.is_trained)
        self.eval()

    def compute(self, *tensors: Tensor) -> Sequence[Tensor]:
        run, watcher = self._replay, modes.capture and modes.capture.watcher
        # It runs no code of the user's, so there is nothing to guard.
        with watcher.paused() if watcher else nullcontext(), autocasting(None):
            return run(self, tensors)

    def count_operations(self) -> Counter[str]:
        nodes = graph.walk(parse(json.loads(self._document)).nodes)
        return Counter(f"kernel {x.form.name}" if isinstance(x, graph.Launch) else x.name for x in nodes)

    def save(self, f: File) -> None:
        """`gw.jit.save(self, f)`."""
        from gradwell.deploy.gwm import write  # which imports this module

        write(freeze(self, self.inputs), f)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_replay": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_replay": _computation(parse(json.loads(state["_document"])))})


def _specs(memories: Mapping[str, graph.Memory]) -> list[TensorSpec]:
    return [
        TensorSpec(
            [repr(size) if isinstance(size, Number) else size for size in each.shape], each.dtype, name
        )
        for name, each in memories.items()
    ]


def _tensor(weight: graph.Weight, array: np.ndarray) -> Tensor:
    layout = weight.memory.layout({})
    if layout.dtype.name == "complex128" and array.dtype == np.float64 and array.shape[-1:] == (2,):
        array = array.view(np.complex128)[..., 0]
    fits = array.shape == layout.shape and array.dtype == layout.dtype.numpy
    require(fits, f"the weight {shown(weight.name)} has another shape or dtype than its memory")
    tensor = allocate(layout)
    as_array(tensor, announces=False)[...] = array
    return tensor


def _attach(module: Any, weight: graph.Weight, tensor: Tensor, requires_grad: bool) -> None:
    """It goes straight into the tables, since a name may also be that of a method."""
    *path, name = weight.name.split(".")
    for part in path:
        module = module._modules.setdefault(part, Module())
    if weight.role == "parameter":
        module._parameters[name] = Parameter(tensor, requires_grad)
    else:
        module._buffers[name] = tensor
    if weight.role == "constant":
        module._non_persistent_buffers_set.add(name)


def _find(module: Any, weight: graph.Weight) -> Tensor:
    *path, name = weight.name.split(".")
    for part in path:
        module = module._modules[part]
    table = module._parameters if weight.role == "parameter" else module._buffers
    tensor, memory = table[name], weight.memory
    if (tensor.dtype, tensor._layout.shape, tensor.is_cpu) != (memory.dtype, memory.shape, True):
        raise RuntimeError(
            f"A saved graph's weights keep their shape, dtype and device. {weight.name!r} was "
            f"{memory.dtype.name} {memory.shape}, and is {tensor.dtype.name} {tuple(tensor.shape)} on "
            f"{tensor.device}."
        )
    return tensor


def _computation(saved: graph.Graph) -> Compute:
    """A capture's guards would walk the graph at every call, and they don't look into our own closures."""

    def require_fit(sizes: tuple[Any, ...]) -> None:
        if not is_symbolic(sizes):
            require_known_fit(sizes)

    @lru_cache(MOST_PLANS)
    def require_known_fit(sizes: tuple[int, ...]) -> None:
        try:
            check(saved, dict(zip(saved.sizes, sizes)))
        except MISTAKES as error:
            values = {each.serial: size for each, size in zip(saved.sizes.values(), sizes)}
            shapes = [f"{name!r} of shape {concrete(x.shape, values)}" for name, x in saved.inputs.items()]
            problem = f"This model can't take the input {' with '.join(shapes)}: {explain(error)}"
            raise ValueError(problem) from None

    def compute(model: Module, tensors: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(saved.inputs.values(), tensors))
        values = {
            symbol.serial: size
            for memory, tensor in given.items()
            for symbol, size in zip(memory.shape, tensor._layout.shape)
            if isinstance(symbol, Number)
        }
        sizes = tuple(values[each.serial] for each in saved.sizes.values())
        if is_symbolic(sizes):  # the check is a rule, which runs again for each size that is planned
            assumptions = modes.capture.assumptions
            require_fit(concrete(sizes, assumptions.values))
            assumptions.run_rule(require_fit, sizes)
            for number, _ in saved.conditions:
                assumptions.pin(substitute(number, values))
        else:
            require_fit(sizes)
        return replay(saved, values, given | {each.memory: _find(model, each) for each in saved.weights})

    return compute
