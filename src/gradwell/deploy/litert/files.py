"""From LiteRT's operators to its flatbuffer."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from gradwell.core.extras import needing_extra
from gradwell.deploy.errors import ExportError
from gradwell.deploy.freezing import Frozen
from gradwell.deploy.portable.builder import Builder
from gradwell.deploy.portable.sizes import is_fixed
from gradwell.deploy.portable.values import INT32, Names, Value
from gradwell.graph import ir
from gradwell.graph.symbols import substitute
from gradwell.version import __version__

with needing_extra("litert", "Export to LiteRT"):
    import flatbuffers  # type: ignore[import-untyped]
    from ai_edge_litert import schema_py_generated as schema  # type: ignore[import-untyped]

MOST_BYTES = 2**31 - 2**24  # of weights; a flatbuffer ends at 2 GB, and the graph needs room too
_ALIGNMENT = 64  # of a weight in the file, which the interpreter uses where it lies

# The table that holds an operator's settings, where its name isn't the operator's.
_OPTIONS = {
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), "Pool2D"),
    **dict.fromkeys(
        ("SUM", "MEAN", *(f"REDUCE_{each}" for each in ("PROD", "MAX", "MIN", "ANY", "ALL"))), "Reducer"
    ),
    "BATCH_MATMUL": "BatchMatMul",
}
_VERSIONS = {"BROADCAST_TO": 2}  # where the interpreter has no first one


class _Weight(schema.BufferT):  # type: ignore[misc]
    def __init__(self, array: Any) -> None:
        super().__init__()
        self.array = array

    def Pack(self, builder: flatbuffers.Builder) -> Any:
        builder.Prep(_ALIGNMENT, self.array.nbytes)
        data = builder.CreateByteVector(self.array.tobytes())
        schema.BufferStart(builder)
        schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)


def _record(kind: Any, **fields: Any) -> Any:
    record = kind()
    for name, field in fields.items():
        assert hasattr(record, name), name
        setattr(record, name, _element(field) if isinstance(field, np.dtype) else field)
    return record


def _element(dtype: np.dtype[Any]) -> int:
    return getattr(schema.TensorType, dtype.name.upper())


def serialize(values: list[Value], builder: Builder, frozen: Frozen) -> bytes:
    """The model has one signature, "serving_default", with the inputs' and outputs' names."""
    size = sum(value.array.nbytes for value in values if value.array is not None)
    if size > MOST_BYTES:
        raise ExportError(f"A LiteRT file holds 2 GB at most, and these weights take {size / 2**30:.1f}.")
    inputs, outputs = ([str(spec.name) for spec in specs] for specs in (frozen.inputs, frozen.outputs))
    fresh, names = Names(inputs, outputs), dict(zip(builder.root.parameters, inputs))
    results, values = [], list(values)
    for value, name in zip(builder.root.results, outputs):
        if value in names or value.array is not None:  # an output is a computed tensor, with one name
            shape = Value(
                builder,
                "SHAPE",
                (value,),
                (value.ndim,),
                INT32,
                {"outType": INT32},
                value.block,
                value.origin,
            )
            value = replace(value, op="RESHAPE", inputs=(value, shape), settings={}, array=None)
            values += [shape, value]
        names[value] = name
        results.append(value)

    graph = _Graph(_first_sizes(frozen))
    for value in values:
        if "results" not in value.settings:
            graph.add_tensor(value, names.get(value) or fresh.new(value.name or value.op.lower()))
    for value in values:
        if value.op.isupper():
            graph.add_operator(value, fresh)
    ends = [[graph.places[value] for value in each] for each in (builder.root.parameters, results)]
    maps = [
        [_record(schema.TensorMapT, name=name, tensorIndex=place) for name, place in zip(*each)]
        for each in zip((inputs, outputs), ends)
    ]
    main = {"tensors": graph.tensors, "operators": graph.operators, "inputs": ends[0], "outputs": ends[1]}
    model = _record(
        schema.ModelT,
        version=builder.format.version,
        description=f"Gradwell {__version__}",
        operatorCodes=list(map(_code, graph.codes)),
        subgraphs=[_record(schema.SubGraphT, name="main", **main)],
        buffers=graph.buffers,
        signatureDefs=[
            _record(schema.SignatureDefT, signatureKey="serving_default", inputs=maps[0], outputs=maps[1])
        ],
    )
    writer = flatbuffers.Builder(min(size + (1 << 20), flatbuffers.Builder.MAX_BUFFER_SIZE))
    writer.Finish(model.Pack(writer), b"TFL3")
    return writer.Output()


def _first_sizes(frozen: Frozen) -> dict[int, int]:
    """The batch before any `resize_tensor_input`: 1 if the model allows that."""
    ones = frozen.values_for(dict.fromkeys(frozen.sizes, 1))
    checks = [node.condition for node in frozen.body.nodes if isinstance(node, ir.Check)]
    if ones is None or any(substitute(each, ones) is False for each in checks):
        return frozen.assumptions.values
    return ones


def _code(operator: str) -> Any:
    code = getattr(schema.BuiltinOperator, operator)
    older = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return _record(
        schema.OperatorCodeT,
        builtinCode=code,
        deprecatedBuiltinCode=older,
        version=_VERSIONS.get(operator, 1),
    )


class _Graph:
    def __init__(self, sizes: dict[int, int]) -> None:
        self.sizes = sizes
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.buffers: list[Any] = [schema.BufferT()]  # the first is empty, for every tensor that is computed
        self.codes: dict[str, int] = {}
        self.places: dict[Value, int] = {}
        self.results: dict[Value, dict[int, int]] = defaultdict(dict)  # of the operators that have several

    def add_tensor(self, value: Value, name: str) -> int:
        shape = [substitute(size, self.sizes) for size in value.shape]
        tensor = _record(schema.TensorT, name=name, type=value.dtype, shape=shape, hasRank=True)
        if not is_fixed(*value.shape):
            tensor.shapeSignature = [size if is_fixed(size) else -1 for size in value.shape]
        if value.array is not None:
            tensor.buffer = len(self.buffers)
            self.buffers.append(_Weight(value.array))
        self.places[value] = len(self.tensors)
        self.tensors.append(tensor)
        if value.op == "result":
            self.results[value.inputs[0]][value.settings["index"]] = self.places[value]
        return self.places[value]

    def add_operator(self, value: Value, fresh: Names) -> None:
        settings = dict(value.settings)
        if count := settings.pop("results", 0):
            found = self.results[value]
            outputs = [
                found[at] if at in found else self.add_tensor(value, fresh.new("unused"))
                for at in range(count)
            ]
        else:
            outputs = [self.places[value]]
        inputs, code = (
            [self.places[each] for each in value.inputs],
            self.codes.setdefault(value.op, len(self.codes)),
        )
        operator = _record(schema.OperatorT, opcodeIndex=code, inputs=inputs, outputs=outputs)
        title = _OPTIONS.get(value.op, value.op.title().replace("_", "")) + "Options"
        if settings or value.op in ("ADD", "SUB", "MUL", "DIV"):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, title)
            operator.builtinOptions = _record(getattr(schema, f"{title}T"), **settings)
        self.operators.append(operator)
