"""From a frozen graph to a document, and the arrays that go with it."""

from __future__ import annotations

import enum
import itertools
import re
from typing import Any

import numpy as np

from gradwell.core.dtypes import DType
from gradwell.core.layout import Layout
from gradwell.core.tensor import Tensor
from gradwell.deploy.errors import ExportError
from gradwell.deploy.freezing import Frozen
from gradwell.deploy.gwm.checking import check
from gradwell.deploy.gwm.fields import MISTAKES, NodeError, at_node, explain, require
from gradwell.deploy.gwm.kernel_writing import describe_kernel
from gradwell.deploy.gwm.numbers import NumberWriter
from gradwell.deploy.gwm.operations import OPERATIONS
from gradwell.deploy.gwm.parsing import ERRORS, parse, row_major
from gradwell.graph import ir
from gradwell.graph.errors import Place
from gradwell.graph.symbols import Number, identity
from gradwell.ops.interchange import as_array
from gradwell.ops.user_kernels.forms import Form

_NAMES = {operation.primitive: name for name, operation in OPERATIONS.items()}


def describe(frozen: Frozen) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The document is read back as a file would be, so that nothing is written that won't open."""
    writer = _Writer(frozen)
    try:
        document = writer.document()
        saved = parse(document)
        check(saved, saved.examples)
    except NodeError as error:
        problem = f"A .gwm file can't hold this `{error.name}`: {error.problem}"
        raise ExportError(problem, writer.places[error.position]) from None
    except MISTAKES as error:
        raise ExportError(f"A .gwm file can't hold this model: {explain(error)}") from None
    return document, writer.arrays


class _Writer:
    def __init__(self, frozen: Frozen) -> None:
        self.frozen, self.numbers = frozen, NumberWriter(frozen.sizes, frozen.example_sizes)
        self.memories: list[dict[str, Any]] = []
        self.indices: dict[ir.Buffer, int] = {}
        self.layouts: dict[ir.Buffer, Layout] = {}  # as the document has them
        self.arrays: dict[str, np.ndarray] = {}
        self.forms: dict[Form, int] = {}
        self.kernels: list[dict[str, Any]] = []
        self.places: list[Place | None] = []  # of each node

    def document(self) -> dict[str, Any]:
        frozen, body, write = self.frozen, self.frozen.body, self.numbers.write
        inputs = [
            {"name": x.name, "memory": self.define(each)} for x, each in zip(frozen.inputs, body.inputs)
        ]
        weights = [self.weight(each, body.constants[each]) for each in frozen.weight_names | body.constants]
        conditions = frozen.assumptions.conditions.values()
        return {
            "inputs": inputs,
            "weights": weights,
            "conditions": [{"number": write(number), "value": write(value)} for number, value in conditions],
            "nodes": self.block(body.nodes),
            "outputs": [
                {"name": spec.name, "memory": self.indices[each.memory]}
                for spec, each in zip(frozen.outputs, body.outputs)
            ],
            "returns_tuple": frozen.returns_tuple,
            "nesting": frozen.nesting,
            "unsaved_gradients": [
                {"cause": cause, "sources": self.indices_of(sources), "outputs": self.indices_of(results)}
                for cause, sources, results in frozen.gaps
            ],
            "memories": self.memories,
            "numbers": self.numbers.table,
            "kernels": self.kernels,
        }

    # Memories

    def shaped(self, layout: Layout) -> dict[str, Any]:
        require(layout.device.type == "cpu", f"a tensor is on {layout.device}")
        shape, strides = (list(map(self.numbers.write, each)) for each in (layout.shape, layout.strides))
        is_row_major = list(map(identity, layout.strides)) == list(map(identity, row_major(layout.shape)))
        return {"shape": shape} if is_row_major else {"shape": shape, "strides": strides}

    def define(self, buffer: Any, layout: Layout | None = None) -> int:
        self.indices[buffer], self.layouts[buffer] = len(self.memories), layout or buffer.layout
        self.memories.append({"dtype": buffer.layout.dtype.name, **self.shaped(self.layouts[buffer])})
        return self.indices[buffer]

    def indices_of(self, buffers: Any) -> list[int]:
        return [self.indices[each] for each in buffers]

    def weight(self, buffer: ir.Buffer, tensor: Tensor) -> dict[str, Any]:
        layout, names = buffer.layout, self.frozen.weight_names
        index = self.define(buffer, layout if layout.is_dense else layout.resized((layout.span,)))
        array, name = as_array(tensor, announces=False), names.get(buffer)
        if not layout.is_dense:  # views count on its gaps, which get zeros and not what happens to lie there
            steps = [each * array.itemsize for each in layout.strides]
            flat = np.zeros(layout.span, array.dtype)
            np.ndarray(layout.shape, array.dtype, flat, 0, steps)[...] = array
            array = flat
        role = "parameter" if buffer in self.frozen.parameters else "buffer" if name else "constant"
        unused = (f"{role}{count}" for count in itertools.count())
        name = name or next(each for each in unused if each not in self.arrays)
        array = np.asarray(array, order="C")
        self.arrays[name] = array[..., None].view(np.float64) if array.dtype == np.complex128 else array
        return {"name": name, "role": role, "memory": index, "trained": buffer in self.frozen.trained}

    def operand(self, operand: Any) -> Any:
        if not isinstance(operand, ir.Ref):
            return self.numbers.write(operand)
        memory, layout = operand.buffer.memory, operand.layout
        require(memory in self.indices, "it is part of a gradient, and reads what the forward pass saved")
        view: dict[str, Any] = {"memory": self.indices[memory]}
        if layout is self.layouts[memory] and identity(operand.offset) == "0":
            return view
        offset, rest = divmod(operand.offset, layout.dtype.itemsize)
        require(identity(rest) == "0", "a view starts inside an element")
        view |= {} if layout.dtype is memory.layout.dtype else {"dtype": layout.dtype.name}
        return (
            view
            | self.shaped(layout)
            | ({"offset": self.numbers.write(offset)} if identity(offset) != "0" else {})
        )

    def operands(self, node: ir.Apply) -> list[Any]:
        operands = list(map(self.operand, node.operands))
        for at in self.frozen.detached.get(node, ()):
            operands[at]["detached"] = True
        return operands

    # Nodes

    def block(self, nodes: list[ir.Node]) -> list[dict[str, Any]]:
        return list(map(self.node, nodes))

    def node(self, node: ir.Node) -> dict[str, Any]:
        places = (each.place for each in ir.walk([node]) if isinstance(each, ir.Apply | ir.Host))
        self.places.append(next(filter(None, places), self.places[-1] if self.places else None))
        write = self.numbers.write
        match node:
            case ir.Apply(primitive=primitive):
                form = getattr(primitive.lower, "__self__", None)
                with at_node(len(self.places) - 1, primitive.name):
                    return self.launch(node, form) if isinstance(form, Form) else self.apply(node)
            case ir.Read(result=result, source=source):
                return {"do": "read", "register": write(result), "source": self.operand(source)}
            case ir.Check():
                return self.check(node)
            case ir.Branch() | ir.Loop():
                is_branch = isinstance(node, ir.Branch)
                keys = ("then", "otherwise") if is_branch else ("body",)
                return {
                    "do": "if" if is_branch else "while",
                    "condition": write(node.condition),
                    **dict(zip(keys, map(self.block, ir.blocks_of(node)))),
                    "joins": [
                        {"register": write(x.result), "first": write(x.first), "second": write(x.second)}
                        for x in node.joins
                        if isinstance(x.result, Number)
                    ],
                }
            case ir.Host(function=function):
                problem = "it calls Python with the values of tensors. Leave it out, or give it fixed text"
                raise NodeError(len(self.places) - 1, function.__name__, problem + ".")
        raise NodeError(len(self.places) - 1, "while", "it is differentiated inside the model.")

    def apply(self, node: ir.Apply) -> dict[str, Any]:
        require(node.primitive in _NAMES, "the format has no such operation")
        operation = OPERATIONS[name := _NAMES[node.primitive]]
        written: dict[str, Any] = {"do": name, "operands": self.operands(node)}
        if operation.parameters:
            keywords = node.primitive.keywords(node.parameters)
            written["parameters"] = {key: self.parameter(keywords[key]) for key in operation.parameters}
        require(not node.primitive.keywords(node.parameters).get("is_adjoint"), "it is a gradient")
        if operation.writes_first:
            require(self.operand(node.results[0]) == written["operands"][0], "it isn't in place")
            return written
        if node.overwritten:
            return written | {"into": self.operand(node.results[0])}
        results = node.results[: operation.results]
        return written | {"results": [each and self.define(each.buffer) for each in results]}

    def parameter(self, value: Any) -> Any:
        if isinstance(value, tuple):
            items = list(map(self.parameter, value))
            return dict(zip(value._fields, items)) if hasattr(value, "_fields") else items
        if isinstance(value, DType | enum.Enum):
            return value.name
        return value.__name__ if isinstance(value, type) else self.numbers.write(value)

    def launch(self, node: ir.Apply, form: Form) -> dict[str, Any]:
        if form not in self.forms:
            self.forms[form] = len(self.kernels)
            self.kernels.append(describe_kernel(form))
        operands = dict(zip(form.order, self.operands(node)))
        return {
            "do": "kernel",
            "kernel": self.forms[form],
            "operands": [operands[at] for at in sorted(operands)],
        }

    def check(self, node: ir.Check) -> dict[str, Any]:
        """The error is made once, with marks in the places of the numbers."""
        error = node.error(*[f"\0{at}\0" for at in range(len(node.numbers))])
        name = next((x.__name__ for x in type(error).__mro__ if x in ERRORS.values()), "RuntimeError")
        text = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
        parts = re.split("\0([0-9]+)\0", text) if node.numbers else [text]
        parts[1::2] = [self.numbers.write(node.numbers[int(at)]) for at in parts[1::2]]
        return {
            "do": "check",
            "condition": self.numbers.write(node.condition),
            "error": name,
            "message": parts,
        }
