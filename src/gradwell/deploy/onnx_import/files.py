"""From a path to a checked model, with its functions expanded and its types inferred. `onnx` does most."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from gradwell.core.tensor import Tensor
from gradwell.deploy.errors import ModelFileError
from gradwell.deploy.onnx_import.operators import OPERATORS
from gradwell.deploy.onnx_import.tensors import fetch, tensor_of
from gradwell.deploy.onnx_import.values import MOST_KNOWN

OPSETS = range(7, 30)
_MOST_NESTED_FUNCTIONS = 8
_MOST_NODES = 1_000_000
_COMPLAINTS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError, ValueError)


class Contents(NamedTuple):
    model: ModelProto  # its large initializers have become inputs
    inputs: list[ValueInfoProto]  # these two as the file declares them
    outputs: list[ValueInfoProto]
    initializers: dict[str, Tensor]


def parse(path: Path) -> Contents:
    try:
        return _contents(_decoded(path), path.parent)
    except (ModelFileError, NotImplementedError):
        raise
    except _COMPLAINTS as error:
        raise ModelFileError(f"{str(path)!r} is not a valid ONNX model: {error!s:.1000}") from None


def opset_of(model: ModelProto) -> int:
    version = next((each.version for each in model.opset_import if not each.domain), OPSETS[-1])
    if version not in OPSETS:
        raise NotImplementedError(
            f"The model uses opset {version}, and Gradwell reads {OPSETS[0]} to {OPSETS[-1]}. "
            "`onnx.version_converter` may convert it."
        )
    return version


def _decoded(path: Path) -> ModelProto:
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise ModelFileError(f"{str(path)!r} is a Git LFS pointer, and not the model. Run `git lfs pull`.")
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = ModelProto()
    if not model.graph.output or not model.opset_import:
        raise ModelFileError(
            f"{str(path)!r} is cut short, damaged, or no ONNX model. "
            f"It has {len(data)} bytes, and starts with {data[:16]!r}."
        )
    return model


def _subgraphs(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    """Those at every depth."""
    for attribute in (each for node in nodes for each in node.attribute if each.HasField("g")):
        yield attribute.g
        yield from _subgraphs(attribute.g.node)


def _graphs(model: ModelProto) -> list[GraphProto]:
    in_functions = [node for function in model.functions for node in function.node]
    return [model.graph, *_subgraphs([*model.graph.node, *in_functions])]


def _nodes(model: ModelProto) -> list[NodeProto]:
    holders: list[GraphProto | onnx.FunctionProto] = [*_graphs(model), *model.functions]
    return [node for holder in holders for node in holder.node]


def _contents(model: ModelProto, folder: Path) -> Contents:
    graph = model.graph
    for each in (*model.opset_import, *_nodes(model)):
        if each.domain == "ai.onnx":
            each.domain = ""
    opset_of(model)
    _functions_needed(model)
    for tensor in _tensors(model):
        fetch(tensor, folder)
    initializers = {each.name: tensor_of(each) for each in graph.initializer}
    inputs = [_copy(each) for each in graph.input if each.name not in initializers]
    outputs = [_copy(each) for each in graph.output]
    if odd := [each.name for each in (*inputs, *outputs, *graph.initializer) if isinstance(each.name, bytes)]:
        raise ModelFileError(f"The model is damaged: the name {odd[0]!r:.80} is not UTF-8.")
    _lift_initializers(graph)
    for each in _graphs(model):
        each.name = each.name or "graph"
        _sort(each)
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(model)
    model = _typed(_without_functions(model) if model.functions else model)
    for _ in range(_MOST_NESTED_FUNCTIONS):
        if not (needed := _functions_needed(model)):
            return Contents(model, inputs, outputs, initializers)
        model = _typed(onnx.inliner.inline_selected_functions(model, needed, inline_schema_functions=True))
    raise _unsupported(needed, ", with these attributes and types")


def _copy(value: ValueInfoProto) -> ValueInfoProto:
    return ValueInfoProto.FromString(value.SerializeToString())


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    for graph in _graphs(model):
        if graph.sparse_initializer:
            name = graph.sparse_initializer[0].values.name
            raise NotImplementedError(f"The initializer {name!r} is sparse, which isn't supported.")
        yield from graph.initializer
    yield from (each.t for node in _nodes(model) for each in node.attribute if each.HasField("t"))


def _lift_initializers(graph: GraphProto) -> None:
    """Make inputs of the large ones, since each call of `onnx` copies the model, and takes 2 GB at most."""
    declared = {each.name: each for each in graph.input}
    for at, tensor in reversed(list(enumerate(graph.initializer))):
        value = declared.get(tensor.name) or graph.input.add()
        value.CopyFrom(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        if math.prod(tensor.dims) > MOST_KNOWN:
            del graph.initializer[at]


def _sort(graph: GraphProto) -> None:
    """Tools that insert nodes, as float16 converters do, often leave them out of order."""
    makers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    sources = {}
    for at, node in enumerate(graph.node):
        readers = [node, *(inner for each in _subgraphs([node]) for inner in each.node)]
        read = {name for each in readers for name in each.input}
        read -= {name for each in readers[1:] for name in each.output}
        sources[at] = {makers[name] for name in read if name in makers}
    if any(source > at for at, found in sources.items() for source in found):
        nodes = [graph.node[at].SerializeToString() for at in TopologicalSorter(sources).static_order()]
        for node, text in zip(graph.node, nodes):
            node.ParseFromString(text)


def _without_functions(model: ModelProto) -> ModelProto:
    """Functions that call each other can stand for any number of nodes, so those are counted first."""
    bodies = {(each.domain, each.name, each.overload): each.node for each in model.functions}

    def count(nodes: Sequence[NodeProto]) -> int:
        every = [*nodes, *(node for graph in _subgraphs(nodes) for node in graph.node)]
        return sum(size_of((node.domain, node.op_type, node.overload)) for node in every)

    @cache
    def size_of(key: tuple[str, str, str]) -> int:
        return 1 + count(bodies[key]) if key in bodies else 1

    if (total := count(model.graph.node)) > _MOST_NODES:
        raise ModelFileError(
            f"The model's functions expand to {total:,} nodes, and the limit is {_MOST_NODES:,}."
        )
    return onnx.inliner.inline_local_functions(model)


def _typed(model: ModelProto) -> ModelProto:
    """With types inferred and checked. The file's own notes on shapes go, since they are often stale."""
    for graph in _graphs(model):
        del graph.value_info[:]
        for value in (*graph.output, *(() if graph is model.graph else graph.input)):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def _functions_needed(model: ModelProto) -> list[tuple[str, str]]:
    """The operators that ONNX has to spell out for us. It raises for those that it can't."""
    used = dict.fromkeys((node.domain, node.op_type) for node in _nodes(model))
    local = {(function.domain, function.name) for function in model.functions}
    native = {("", name) for name in (*OPERATORS, "Constant")}
    needed = [each for each in used if each not in local and each not in native]
    if unknown := [each for each in needed if not is_function(*each)]:
        raise _unsupported(unknown)
    return needed


def is_function(domain: str, name: str) -> bool:
    if not (isinstance(domain, str) and isinstance(name, str) and onnx.defs.has(name, domain)):
        return False
    schema: Any = onnx.defs.get_schema(name, domain)
    has_body = schema.has_function or schema.has_context_dependent_function
    return has_body and name != "Bernoulli"  # whose body has an operator that we lack


def _unsupported(operators: list[tuple[str, str]], detail: str = "") -> NotImplementedError:
    names = ", ".join(repr(f"{domain}.{name}" if domain else name) for domain, name in operators)
    return NotImplementedError(f"The model uses operators that Gradwell lacks{detail}: {names:.1000}.")
