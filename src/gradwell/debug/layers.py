"""`summary`: a table of a model's layers, with their outputs' shapes and their parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from gradwell.core.modes import no_grad, running_eagerly
from gradwell.core.observers import Observer
from gradwell.core.tensor import Tensor
from gradwell.core.trees import leaves_of
from gradwell.debug.captured import require_no_capture
from gradwell.debug.tables import as_bytes, table
from gradwell.nn.modules.module import Module
from gradwell.nn.modules.observing import ModuleCalls, Path, evaluating
from gradwell.nn.parameter import is_lazy

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Layer:
    name: str  # as in `named_modules()`
    kind: str
    output_shapes: Shapes  # of its first call
    calls: int
    parameters: int  # its own and those of the layers below it


@dataclass(frozen=True, repr=False)
class ModelSummary:
    """Prints as a table. The totals count a shared parameter once."""

    layers: tuple[Layer, ...]
    parameters: int
    trainable_parameters: int
    size_in_bytes: int  # of the parameters and buffers

    def __repr__(self) -> str:
        rows = [
            (
                "  " * each.name.count(".") + each.name or "(model)",
                each.kind,
                ", ".join(str([*shape]) for shape in each.output_shapes)
                + f" ({each.calls} calls)" * (each.calls > 1),
                f"{each.parameters:,}",
            )
            for each in self.layers
        ]
        totals = (
            f"{self.parameters:,} parameters, {self.trainable_parameters:,} trainable, "
            f"{as_bytes(self.size_in_bytes)} with the buffers"
        )
        return f"{table(('Layer', 'Type', 'Output', 'Parameters'), rows, text_columns=3)}\n{totals}"


def _made(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [each for each in tensors if not is_lazy(each)]


def _count(tensors: Iterable[Tensor]) -> int:
    return sum(each.numel() for each in _made(tensors))


def summary(model: Module, /, *args: Any, depth: int | None = None, **kwargs: Any) -> ModelSummary:
    """A model's layers, down to `depth`. With arguments, it runs once in evaluation mode to find the shapes.

    >>> gw.debug.summary(nn.Sequential(nn.Linear(3, 8), nn.ReLU()), gw.ones(2, 3))
    Layer    Type        Output  Parameters
    (model)  Sequential  [2, 8]          32
    0        Linear      [2, 8]          32
    1        ReLU        [2, 8]           0
    32 parameters, 32 trainable, 128 B with the buffers
    """
    require_no_capture("summary")
    if not isinstance(model, Module):
        raise TypeError(f"summary takes a module, and not {model!r:.60}.")
    outputs: dict[int, list[Shapes]] = {id(each): [] for each in model.modules()}

    def note_output(module: Module, path: Path, call: Callable[[], Any]) -> Any:
        output = call()
        tensors = [each for each in leaves_of(output) if isinstance(each, Tensor)]
        outputs.get(id(module), []).append(tuple(tuple(each.shape) for each in tensors))
        return output

    if args or kwargs:
        with evaluating(model), no_grad(), running_eagerly(), Observer() as observer:
            ModuleCalls(observer, note_output)
            try:
                model(*args, **kwargs)
            except Exception as error:
                if not any(isinstance(each, Tensor) for each in leaves_of((args, kwargs))):
                    error.add_note(
                        "summary takes example inputs, such as gw.zeros(1, 784), and not their sizes."
                    )
                raise
    layers = []
    for name, module in model.named_modules():
        if depth is None or not name or name.count(".") < depth:
            seen = outputs.get(id(module), [])
            shapes = seen[0] if seen else ()
            layers.append(Layer(name, type(module).__name__, shapes, len(seen), _count(module.parameters())))
    return ModelSummary(
        tuple(layers),
        _count(model.parameters()),
        _count(each for each in model.parameters() if each.requires_grad),
        sum(each.nbytes for each in _made([*model.parameters(), *model.buffers()])),
    )
