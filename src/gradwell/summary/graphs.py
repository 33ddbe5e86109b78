"""A model as TensorBoard's graph: the operations of one eager run, nested by the modules that ran them."""

from __future__ import annotations

import inspect
import itertools
import os
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from gradwell.core.dispatch import Call
from gradwell.core.extras import needing_extra
from gradwell.core.modes import no_grad, running_eagerly
from gradwell.core.observers import Observer
from gradwell.core.primitive import View
from gradwell.core.storage import Storage
from gradwell.core.tensor import Tensor
from gradwell.core.trees import leaves_of
from gradwell.nn.modules.module import Module
from gradwell.nn.modules.observing import ModuleCalls, Path, evaluating
from gradwell.summary.names import escaped
from gradwell.summary.values import shape_message

_SPECIAL = "%/:^"  # TensorBoard nests at a slash, and reads the last two as parts of an edge
_PRODUCER_VERSION = 22


@dataclass
class _Contents:
    """Which outputs of nodes a storage holds. Each has a number, which rises with time."""

    views: dict[tuple[int, Any], tuple[int, str]] = field(default_factory=dict)  # by address and layout
    last_write: tuple[int, str] | None = None


class _Drawing:
    def __init__(self, observer: Observer, model: Any) -> None:
        self.graph = GraphDef(versions={"producer": _PRODUCER_VERSION})
        self._scopes, self._taken = [""], Counter(["input", "output"])
        self._contents: weakref.WeakKeyDictionary[Storage, _Contents] = weakref.WeakKeyDictionary()
        self._clock = itertools.count()
        is_module = isinstance(model, Module)
        state = [*model.named_parameters(), *model.named_buffers()] if is_module else []
        self._state_names = {id(tensor): name.rpartition(".")[2] for name, tensor in state}
        self._calls = ModuleCalls(observer, self._in_module)
        observer.intercept(self._operation)

    def _unique(self, scope: str, label: str) -> str:
        name = scope + escaped(label, _SPECIAL)
        self._taken[name] += 1
        return name if self._taken[name] == 1 else self._unique(scope, f"{label}_{self._taken[name]}")

    def _in_module(self, module: Module, path: Path, call: Callable[[], Any]) -> Any:
        parent = self._calls.running[-2] if len(self._calls.running) > 1 else path
        own = path[len(parent) :] if path[: len(parent)] == parent else path[1:]
        label = type(module).__name__ + f"[{'.'.join(own)}]" * bool(own)
        self._scopes.append(self._unique(self._scopes[-1], label) + "/")
        try:
            return call()
        finally:
            self._scopes.pop()

    def add(
        self, scope: str, label: str, kind: str, operands: Sequence[Tensor], results: Sequence[Tensor]
    ) -> Any:
        sources = [source for each in operands for source in self._sources_of(each)]
        node = self.graph.node.add(name=self._unique(scope, label), op=kind, input=sources)
        for index, result in enumerate(results):
            node.attr["_output_shapes"].list.shape.add(**shape_message(result.shape))
            contents = self._contents.setdefault(result._storage, _Contents())
            output = next(self._clock), node.name + f":{index}" * bool(index)
            contents.views[result._address, result._layout] = output
        node.attr["dtype"].s = ", ".join(each.dtype.name for each in results).encode()
        return node

    def _sources_of(self, tensor: Tensor) -> list[str]:
        contents = self._contents.setdefault(tensor._storage, _Contents())
        if (tensor._address, tensor._layout) not in contents.views:
            name = self._state_names.get(id(tensor))
            kind = "Constant" if name is None else "Parameter" if tensor._requires_grad else "Buffer"
            self.add(self._scopes[-1], name or "constant", kind, (), [tensor])
        made, written = contents.views[tensor._address, tensor._layout], contents.last_write
        return [made[1], written[1]] if written and written > made else [made[1]]

    def _operation(self, call: Call) -> Any:
        outcome, name = call.run(), call.primitive.name
        operands = [each for each in call.operands if isinstance(each, Tensor)]
        results = [each for each in leaves_of(outcome) if each is not None]
        is_view = isinstance(call.primitive, View)
        if is_view and (outcome._address, outcome._layout) == (operands[0]._address, operands[0]._layout):
            return outcome
        node = self.add(self._scopes[-1], name, name, operands, results)
        for key, value in call.primitive.keywords(call.parameters).items():
            node.attr[key].s = str(value).encode()
        for target in call.into:
            contents = self._contents[target._storage]
            contents.last_write = contents.views[target._address, target._layout]
        return outcome


def _argument_names(model: Any) -> list[str]:
    parameters = inspect.signature(model.forward if isinstance(model, Module) else model).parameters.values()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _tensors_in(tree: Any) -> list[Tensor]:
    return [each for each in leaves_of(tree) if isinstance(each, Tensor)]


def graph_of_run(model: Any, arguments: Sequence[Any]) -> GraphDef:
    names = itertools.chain(_argument_names(model), itertools.repeat("input"))
    with evaluating(model), no_grad(), running_eagerly(), Observer() as observer:
        drawing = _Drawing(observer, model)
        for name, argument in zip(names, arguments):
            for tensor in _tensors_in(argument):
                drawing.add("input/", name, "Input", (), [tensor])
        results = _tensors_in(model(*arguments))
    for tensor in results:
        drawing.add("output/", "output", "Output", [tensor], [tensor.detach().to("meta")])
    return drawing.graph


def graph_of_onnx(path: str | os.PathLike[str]) -> GraphDef:
    """Its values' names are kept, since exporters put the modules' nesting in them with slashes."""
    with needing_extra("onnx", "add_onnx_graph"):
        import onnx

    def name_of(value: str) -> str:
        return escaped(value.strip("/"), _SPECIAL.replace("/", ""))

    source = onnx.load(path, load_external_data=False).graph
    graph, makers = GraphDef(versions={"producer": _PRODUCER_VERSION}), {}
    given = {each.name: "Input" for each in source.input} | {x.name: "Parameter" for x in source.initializer}
    for value, kind in given.items():
        makers[value] = graph.node.add(name=name_of(value), op=kind).name
    for each in source.node:
        sources = [makers[value] for value in each.input if value in makers]
        node = graph.node.add(name=name_of(next(filter(None, each.output))), op=each.op_type, input=sources)
        makers.update({value: f"{node.name}:{at}" for at, value in enumerate(each.output) if value})
    return graph
