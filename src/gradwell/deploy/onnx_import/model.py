"""The model that an ONNX file gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from onnx import ValueInfoProto

from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.deploy.errors import ModelFileError
from gradwell.deploy.model import Model
from gradwell.deploy.onnx_import.building import build
from gradwell.deploy.onnx_import.files import opset_of, parse
from gradwell.deploy.onnx_import.interpreter import Closure
from gradwell.deploy.onnx_import.nodes import Graph, every_node
from gradwell.deploy.onnx_import.tensors import dtype_of
from gradwell.deploy.onnx_import.values import as_tensor
from gradwell.deploy.onnx_import.weights import add_weight, weight_at
from gradwell.graph.specs import TensorSpec

_NO_NAMES = ("", "?", "None", "-1")  # what exporters write for a size that has no name


class OnnxModel(Model):
    """A model that runs the nodes of an ONNX graph."""

    def __init__(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], graph: Graph) -> None:
        super().__init__(inputs, outputs, len(outputs) > 1)
        self._graph = graph
        self._weight_paths: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def compute(self, *tensors: Tensor) -> Sequence[Tensor]:
        weights = {name: weight_at(self, path) for name, path in self._weight_paths}
        # The graph never changes, so a capture has nothing more to guard.
        watcher = getattr(modes.capture, "watcher", None)
        with watcher.paused() if watcher else nullcontext():
            results = Closure(self._graph, weights)(*tensors)
            held = (*tensors, *weights.values(), *self._graph.constant_values.values())
            taken = {id(each._storage) for each in held if isinstance(each, Tensor)}
            outputs = []
            for result in map(as_tensor, results):
                outputs.append((result.clone() if id(result._storage) in taken else result).contiguous())
                taken.add(id(outputs[-1]._storage))
            return outputs

    def count_operations(self) -> Counter[str]:
        """Where there is no one graph, as when a shape depends on data, it counts the file's operators."""
        try:
            return super().count_operations()
        except (RuntimeError, ValueError, IndexError):
            nodes = every_node(self._graph.nodes)
            return Counter(each.operator for node in nodes for each in node.spelled_out or [node])


def read(path: Path) -> OnnxModel:
    proto, inputs, outputs, initializers = parse(path)
    input_specs = [_spec(each, "input") for each in inputs]
    output_specs = [
        _spec(each if each.type.tensor_type.HasField("shape") else inferred, "output")
        for each, inferred in zip(outputs, proto.graph.output)
    ]
    graph, weights = build(proto.graph, opset_of(proto), initializers)
    model = OnnxModel(input_specs, output_specs, graph)
    model._weight_paths = tuple(
        (name, add_weight(model, name, initializers[name], is_trained))
        for name, is_trained in weights.items()
    )
    return model.eval()


def _spec(value: ValueInfoProto, role: str) -> TensorSpec:
    subject, tensor = f"The {role} {value.name!r}", value.type.tensor_type
    if not value.type.HasField("tensor_type"):
        kind = str(value.type.WhichOneof("value")).removesuffix("_type")
        raise NotImplementedError(f"{subject} is of the kind {kind!r}, and a model takes and gives tensors.")
    dtype = dtype_of(tensor.elem_type, subject)
    if not tensor.HasField("shape"):
        raise ModelFileError(f"{subject} has no shape. ONNX requires its number of axes at least.")
    return TensorSpec(list(map(_size, tensor.shape.dim)), dtype, value.name)


def _size(dimension: Any) -> int | str | None:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return int(dimension.dim_value)
    return None if dimension.dim_param in _NO_NAMES else str(dimension.dim_param)
