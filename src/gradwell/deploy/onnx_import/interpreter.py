"""Runs a graph's nodes in order, on real tensors or on those of a capture."""

from __future__ import annotations

from collections.abc import Sequence

from gradwell.deploy.onnx_import.folding import fold, is_foldable
from gradwell.deploy.onnx_import.nodes import Graph, Node
from gradwell.deploy.onnx_import.registry import OPERATORS
from gradwell.deploy.onnx_import.values import Value


class Closure:
    """A graph, with the values that it reads from around it. Calling it gives its outputs."""

    def __init__(self, graph: Graph, around: dict[str, Value]) -> None:
        self.graph = graph
        self._scope = {name: around[name] for name in graph.outer_names} | graph.constant_values

    def __call__(self, *inputs: Value) -> list[Value]:
        scope = self._scope | dict(zip(self.graph.input_names, inputs, strict=True))
        for node, dead in zip(self.graph.nodes, self.graph.dead_after):
            try:
                _run(node, scope)
            except Exception as error:
                error.add_note(f"In the ONNX model's {node.label}.")
                raise
            for name in dead:
                del scope[name]
        return [scope[name] for name in self.graph.output_names]


def _run(node: Node, scope: dict[str, Value]) -> None:
    values = [scope[name] if name else None for name in node.inputs]
    results: Sequence[Value]
    if is_foldable(node, values):
        results = fold(node, values)
    else:
        closures = {name: Closure(graph, scope) for name, graph in node.subgraphs.items()}
        results = OPERATORS[node.operator](values, node.keywords | closures)
    if node.spelled_out and results[0] is None:
        inner = dict(zip(node.inputs, values))
        for each in node.spelled_out:
            _run(each, inner)
        results = [inner[node.outputs[0]]]
    scope.update(zip(node.outputs, results))
