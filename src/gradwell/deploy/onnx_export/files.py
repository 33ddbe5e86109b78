"""From a frozen graph to ONNX's protocol buffers, and those to a file."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from gradwell.core.extras import needing_extra
from gradwell.deploy.errors import ExportError
from gradwell.deploy.freezing import Frozen
from gradwell.deploy.onnx_export.operators import DEFAULT_OPSET, format_for
from gradwell.deploy.portable.lowering import lower, translate
from gradwell.deploy.portable.sizes import is_fixed
from gradwell.deploy.portable.values import Block, Names, Value
from gradwell.graph.symbols import sorts_in
from gradwell.runtime.files import replacing
from gradwell.version import __version__

with needing_extra("onnx", "Export to ONNX"):
    import onnx
    from onnx import helper, numpy_helper, printer

MOST_BYTES = 2**31 - 1  # of a protocol buffer
_BYTES_AROUND_A_TENSOR = 256  # beside its name; it allows for 20 dimensions
_LEAST_EXTERNAL_BYTES = 1024  # shapes and the like stay in the graph, where shape inference can read them
_ALIGNMENT = 1 << 16  # of external data that is large enough to be mapped, on any system

_BODIES = {"If": ("then_branch", "else_branch"), "Loop": ("body",)}


class Program:
    """An exported model, which `gw.onnx.export` returns."""

    def __init__(
        self,
        frozen: Frozen,
        opset: int = DEFAULT_OPSET,
        output_axes: Mapping[str, Mapping[int, str]] | None = None,
    ) -> None:
        """`output_axes` renames sizes of the outputs that vary."""
        builder = lower(frozen, format_for(opset))
        writer = _Writer(translate(builder), builder.root, frozen)
        graph = writer.graph(builder.root, "main", [str(spec.name) for spec in frozen.outputs])
        for output in graph.output:
            for axis, name in (output_axes or {}).get(output.name, {}).items():
                if (size := output.type.tensor_type.shape.dim[axis]).dim_param:
                    size.dim_param = name
        opsets = [helper.make_opsetid("", opset)]
        self._arrays = writer.arrays
        self._bare = helper.make_model(
            graph,
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="gradwell",
            producer_version=__version__,
        )

    def __str__(self) -> str:
        return printer.to_text(self._bare)

    @property
    def model_proto(self) -> onnx.ModelProto:
        """The model with its weights inside."""
        if self._is_too_large():
            raise ExportError(
                "An ONNX model of more than 2 GB needs external data, and so a path to save to."
            )
        return self._with_weights(None, "")

    def save(
        self, destination: str | os.PathLike[str] | IO[bytes], *, external_data: bool | None = None
    ) -> None:
        """The weights go into `NAME.onnx.data` if `external_data` is true, and by default if they must."""
        if not isinstance(destination, str | os.PathLike):
            destination.write(self.model_proto.SerializeToString())
            return
        path = Path(destination)
        data = path.with_name(f"{path.name}.data")
        with replacing(path) as temporary:
            if self._is_too_large() if external_data is None else external_data:
                with replacing(data) as temporary_data, temporary_data.open("wb") as file:
                    temporary.write_bytes(self._with_weights(file, data.name).SerializeToString())
            else:
                temporary.write_bytes(self.model_proto.SerializeToString())

    def optimize(self) -> None:
        """Nothing is left to do: the export has folded and simplified already."""

    def _is_too_large(self) -> bool:
        sizes = (array.nbytes + len(name) + _BYTES_AROUND_A_TENSOR for name, array in self._arrays.items())
        return self._bare.ByteSize() + sum(sizes) > MOST_BYTES

    def _with_weights(self, file: IO[bytes] | None, location: str) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._bare)
        for name, array in self._arrays.items():
            if file is None or array.nbytes < _LEAST_EXTERNAL_BYTES:
                model.graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            file.write(bytes(-file.tell() % (_ALIGNMENT if array.nbytes >= _ALIGNMENT else 64)))
            tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=_element(array.dtype))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, setting in ("location", location), ("offset", file.tell()), ("length", array.nbytes):
                tensor.external_data.add(key=key, value=str(setting))
            file.write(np.ascontiguousarray(array).data)
        return model


def _element(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _described(value: Value, name: str) -> onnx.ValueInfoProto:
    shape = [n if is_fixed(n) else repr(n) if sorts_in(n) == {"size"} else None for n in value.shape]
    return helper.make_tensor_value_info(name, _element(value.dtype), shape)


class _Writer:
    def __init__(self, values: list[Value], root: Block, frozen: Frozen) -> None:
        self.fresh = Names(*([str(spec.name) for spec in specs] for specs in (frozen.inputs, frozen.outputs)))
        self.names = {value: value.name for value in root.parameters}
        self.arrays: dict[str, Any] = {}
        self.members: dict[Block, list[Value]] = defaultdict(list)
        self.results: dict[Value, dict[int, Value]] = defaultdict(dict)  # of the operators that have several
        for value in sorted(values, key=lambda value: value.op != "weight"):  # weights choose names first
            if value.array is not None:
                self.arrays[self.name(value)] = value.array
            elif value.op == "result":
                self.results[value.inputs[0]][value.settings["index"]] = value
            elif value.op != "parameter":
                self.members[value.block].append(value)

    def name(self, value: Value) -> str:
        if value not in self.names:
            maker = value.inputs[0] if value.op == "result" else value
            self.names[value] = self.fresh.new(value.name if value.op == "weight" else maker.op.lower())
        return self.names[value]

    def graph(self, block: Block, title: str, outputs: list[str]) -> onnx.GraphProto:
        """An output is made in the graph itself, and once. So a few take a copy."""
        copied = []
        for value, name in zip(block.results, outputs):
            if value in self.names or value.block is not block or value.op == "parameter":
                copied.append((value, name))
            else:
                self.names[value] = name
        nodes = [self.node(value) for value in self.members[block]]
        nodes += [helper.make_node("Identity", [self.name(value)], [name]) for value, name in copied]
        made = [
            each
            for value in self.members[block]
            for each in (self.results[value].values() if value in self.results else [value])
        ]
        return helper.make_graph(
            nodes,
            title,
            [_described(value, self.name(value)) for value in block.parameters],
            list(map(_described, block.results, outputs)),
            value_info=[
                _described(value, self.name(value)) for value in made if self.name(value) not in outputs
            ],
        )

    def node(self, value: Value) -> onnx.NodeProto:
        inputs = [self.name(each) if each else "" for each in value.inputs]
        while not inputs[-1]:
            inputs.pop()
        attributes = {name: _attribute(each) for name, each in value.settings.items()}
        if count := attributes.pop("results", 0):
            found = self.results[value]
            outputs = [
                self.name(found[at]) if at in found else self.fresh.new("unused") for at in range(count)
            ]
        else:
            outputs = [self.name(value)]
        for title, block in zip(_BODIES.get(value.op, ()), attributes.pop("blocks", ())):
            attributes[title] = self.graph(block, title, [self.fresh.new("result") for _ in block.results])
        label = self.fresh.new(value.name) if value.name else f"{value.op}:{outputs[0]}"
        return helper.make_node(value.op, inputs, outputs, label, **attributes)


def _attribute(setting: Any) -> Any:
    if isinstance(setting, Value):
        return numpy_helper.from_array(setting.array.reshape(1))
    return _element(setting) if isinstance(setting, np.dtype) else setting
