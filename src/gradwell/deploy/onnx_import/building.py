"""From a checked `GraphProto` to the importer's own graph. What isn't supported is refused here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, TypeProto, helper

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.dtypes import DType
from gradwell.core.tensor import Tensor
from gradwell.deploy.errors import ModelFileError
from gradwell.deploy.onnx_import.nodes import Graph, Node, every_node
from gradwell.deploy.onnx_import.operators import OPERATORS
from gradwell.deploy.onnx_import.patterns import recognize_layers
from gradwell.deploy.onnx_import.tensors import DTYPES, QUANTIZED, dtype_of, tensor_of
from gradwell.deploy.onnx_import.values import MOST_KNOWN, Known, Value

_LITERALS = {
    "value_int": dtypes.int64, "value_ints": dtypes.int64,
    "value_float": dtypes.float32, "value_floats": dtypes.float32,
}  # fmt: skip
_MEASURES = ("Shape", "Size")
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")


def build(proto: GraphProto, opset: int, initializers: dict[str, Tensor]) -> tuple[Graph, dict[str, bool]]:
    """The graph, and the initializers that it takes as weights. Each has a flag that says it is trained."""
    builder = _Builder(proto, opset, {})
    settings = _settings(builder.nodes, {*initializers, *builder.constants})
    weights = {}
    for name, tensor in initializers.items():
        is_small = tensor.numel() <= MOST_KNOWN
        is_index = tensor.dtype in (dtypes.int64, dtypes.int32, dtypes.boolean)
        if is_small and (is_index or not tensor.ndim or name in settings):
            builder.constants[name] = Known.of(tensor)
        else:
            weights[name] = tensor.is_floating_point() and name not in settings
    for node in every_node(builder.nodes):
        if node.operator == "BatchNormalization":
            weights.update({name: False for name in node.inputs[3:] if name in weights})
    return builder.graph([each.name for each in proto.input if each.name not in initializers]), weights


def _settings(nodes: Sequence[Node], fixed: set[str]) -> set[str]:
    """The values that say how an operator works, such as a scale or a bound, with what they are made of."""
    nodes, settings = every_node(nodes), set[str]()
    for node in nodes:
        if node.operator in _MEASURES or fixed.issuperset(node.reads):
            fixed.update(node.outputs)
    for node in reversed(nodes):
        settings.update(
            name for at, name in enumerate(node.inputs) if at in OPERATORS[node.operator].settings
        )
        if node.operator not in _MEASURES and any(
            each in settings and each in fixed for each in node.outputs
        ):
            settings.update(node.reads)
    return settings


def _constant(tensor: Tensor) -> Value:
    return Known.of(tensor) if tensor.numel() <= MOST_KNOWN else tensor


class _Builder:
    def __init__(self, proto: GraphProto, opset: int, outer_types: Mapping[str, int]) -> None:
        self.proto, self.opset = proto, opset
        values = (*proto.input, *proto.value_info, *proto.output)
        self.types = {
            **outer_types,
            **{each.name: each.type.tensor_type.elem_type for each in values},
            **{each.name: each.data_type for each in proto.initializer},
        }
        self.constants: dict[str, Value] = {}
        self.nodes: list[Node] = []
        for node in proto.node:
            label = f"{node.op_type} node {node.name or next(iter(node.output), '')!r:.200}"
            try:
                self._add(node, label)
            except NotImplementedError as error:
                raise NotImplementedError(f"In the {label}: {error}") from None
            except (ValueError, onnx.defs.SchemaError) as error:
                raise ModelFileError(f"In the {label}: {error}") from None

    def graph(self, inputs: Sequence[str]) -> Graph:
        outputs = [each.name for each in self.proto.output]
        nodes = _needed(_skipping_identities(self.nodes), outputs)
        nodes = _needed(recognize_layers(nodes, self.constants, outputs), outputs)
        types = [_as_far_as_known(each.type) for each in self.proto.output]
        return Graph(inputs, outputs, nodes, self.constants, types)

    def _add(self, node: NodeProto, label: str) -> None:
        name, inputs = node.op_type, _trimmed(node.input)
        schema = onnx.defs.get_schema(name, self.opset)
        defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
        attributes = {each.name: self._attribute(each) for each in (*defaults, *node.attribute)}
        if name == "Constant":
            ((form, value),) = attributes.items()
            if form != "value" and form not in _LITERALS:
                raise NotImplementedError(f"the attribute {form!r} isn't supported.")
            tensor = value if form == "value" else ops.tensor(value, dtype=_LITERALS[form])
            self.constants[node.output[0]] = _constant(tensor)
            return
        for each in (*inputs, *node.output):
            if (code := self.types.get(each)) and not (code in QUANTIZED and name in _QUANTIZERS):
                dtype_of(code, f"the value {each!r}")
        if name == "CastLike" and self.types.get(inputs[1]):  # so that it folds where its first input does
            name, inputs, attributes = "Cast", inputs[:1], attributes | {"to": self.types[inputs[1]]}
        if name == "Cast" and self.types.get(inputs[0]) == attributes["to"]:
            name, attributes = "Identity", {}
        if name == "QuantizeLinear":
            attributes["output_dtype"] = self.types.get(node.output[0]) or TensorProto.UNDEFINED
        outputs = tuple(node.output) if name == "Split" else _trimmed(node.output)
        keywords = OPERATORS[name].keywords(attributes, schema.since_version, len(outputs))
        self.nodes.append(Node(name, label, inputs, outputs, keywords))

    def _attribute(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.STRING:
                return value.decode()
            case AttributeProto.STRINGS:
                return [each.decode() for each in value]
            case AttributeProto.TENSOR:
                return tensor_of(value)
            case AttributeProto.TYPE_PROTO:
                return helper.printable_type(value)
            case AttributeProto.GRAPH:
                inner = _Builder(value, self.opset, self.types)
                inner.constants.update({each.name: _constant(tensor_of(each)) for each in value.initializer})
                return inner.graph([each.name for each in value.input if each.name not in inner.constants])
        return value


def _trimmed(names: Sequence[str]) -> tuple[str, ...]:
    """Without those that are left out at the end."""
    return tuple(names[: max((at + 1 for at, name in enumerate(names) if name), default=0)])


def _skipping_identities(nodes: Sequence[Node]) -> list[Node]:
    """Each node reads what an `Identity` would hand on. Those stay for the outputs and the subgraphs."""
    sources: dict[str, str] = {}
    redirected: list[Node] = []
    for node in nodes:
        redirected.append(node._replace(inputs=tuple(sources.get(each, each) for each in node.inputs)))
        if node.operator == "Identity":
            sources[node.outputs[0]] = redirected[-1].inputs[0]
    return redirected


def _needed(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(node.reads)
    return kept[::-1]


def _as_far_as_known(proto: TypeProto) -> tuple[tuple[int, ...], DType]:
    shape = tuple(max(each.dim_value, 0) for each in proto.tensor_type.shape.dim)
    return shape, DTYPES.get(proto.tensor_type.elem_type, dtypes.float32)
