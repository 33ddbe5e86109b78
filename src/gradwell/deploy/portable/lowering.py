"""The walk that turns a frozen graph into values, and those into a format's own operators."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwell.core.dtypes import DType
from gradwell.core.modes import no_grad
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.deploy.fixed_sizes import fixed_size, refuse_fixed_sizes
from gradwell.deploy.freezing import Frozen
from gradwell.deploy.portable import images, indexing, layers, making, reductions, windows
from gradwell.deploy.portable.builder import Builder
from gradwell.deploy.portable.formulas import FORMULAS, checked
from gradwell.deploy.portable.numbers import dtype_of, scalar
from gradwell.deploy.portable.rearranging import expand, reshape
from gradwell.deploy.portable.sizes import Sizes, is_empty
from gradwell.deploy.portable.values import (
    BOOL,
    FLOAT32,
    Block,
    Call,
    Dtype,
    Format,
    Origin,
    Rule,
    Value,
    ordered,
)
from gradwell.deploy.portable.windows import Stored, Strided
from gradwell.graph import ir
from gradwell.graph.errors import CaptureError
from gradwell.graph.passes.simplify import remove_dead_code
from gradwell.graph.scopes import Cell, tensor_on
from gradwell.graph.services import FullTrace
from gradwell.graph.symbols import Number, symbols_in
from gradwell.ops.elementwise import Elementwise
from gradwell.ops.on_host import OnHost
from gradwell.ops.picking import PUT, TAKE
from gradwell.ops.reducing import Reduction
from gradwell.ops.scans import Scan
from gradwell.ops.scattering import COMBINE
from gradwell.ops.searching import SEARCH
from gradwell.ops.sorting import SORT

_RULES: dict[Primitive, Rule] = {
    **making.RULES,
    **layers.RULES,
    **images.RULES,
    TAKE: indexing.take,
    PUT: indexing.put,
    COMBINE: indexing.combine,
    SORT: reductions.sort,
    SEARCH: reductions.search_sorted,
}


def lower(frozen: Frozen, format: Format) -> Builder:
    """Its root block has the inputs as parameters, and the outputs as results."""
    builder = Builder(format, Sizes(frozen.assumptions))
    _Lowering(builder, frozen).run()
    return builder


def translate(builder: Builder) -> list[Value]:
    """Replace each operation by the format's own, and give all the values in order."""
    translations = builder.format.translations

    @functools.cache
    def stand_in(value: Value) -> Value:
        builder.origin = value.origin
        if value.dtype not in builder.format.holds:
            raise builder.refusal(f" in {value.dtype}")
        if value.op not in translations:
            return value
        with builder.inside(value.block):
            return stand_in(translations[value.op](value, *value.inputs, **value.settings))

    values = ordered([*builder.root.parameters, *builder.root.results], stand_in)
    for value in values:
        value.inputs = tuple(each and stand_in(each) for each in value.inputs)
    for block in (builder.root, *(block for value in values for block in value.blocks)):
        block.results = [stand_in(each) for each in block.results]
    return values


def _elementwise(call: Call, *operands: Any) -> Any:
    primitive = call.node.primitive
    assert isinstance(primitive, Elementwise)
    formula = checked if primitive.name.startswith("checked_") else FORMULAS.get(primitive.name)
    if formula is None:
        return None
    kinds = [each.layout if isinstance(each, ir.Ref) else each.__class__ for each in call.node.operands]

    def converted(operand: Any, dtype: DType) -> Value:
        computed = FLOAT32 if dtype.is_half else dtype.numpy
        first = dtype.numpy if primitive.compares else computed
        value = operand.cast(first) if isinstance(operand, Value) else scalar(call.builder, operand, first)
        return value.cast(computed)

    return formula(*map(converted, operands, primitive.operand_types(kinds)))


def _rules_for(primitive: Primitive, format: Format) -> list[Rule]:
    families: dict[type, Rule] = {
        Elementwise: _elementwise,
        Reduction: reductions.reduction,
        Scan: reductions.scan,
    }
    found: list[Any] = [format.rules.get(primitive), _RULES.get(primitive)]
    return [
        *filter(None, found),
        *(rule for family, rule in families.items() if isinstance(primitive, family)),
    ]


class _Lowering:
    def __init__(self, builder: Builder, frozen: Frozen) -> None:
        self.builder, self.frozen, self.plain = builder, frozen, builder.sizes.plain
        self.stored: dict[ir.Buffer, Stored] = {}
        self.constants: dict[ir.Buffer, Tensor] = {}
        self.wanted: set[Any] = set()  # the values that anything reads

    def run(self) -> None:
        builder, frozen = self.builder, self.frozen
        refuse_fixed_sizes(frozen.assumptions)
        for buffer, spec in zip(frozen.body.inputs, frozen.inputs):
            assert isinstance(buffer, ir.Buffer)
            builder.origin, shape = Origin(f"the input {spec.name!r}", None), buffer.layout.shape
            value = builder.parameter(self.plain(shape), self._dtype(buffer.layout.dtype), str(spec.name))
            self.stored[buffer] = Stored(value, tuple(range(value.ndim)))
            for axis, size in enumerate(shape):
                if isinstance(size, Number) and size.serial not in builder.block.symbols:
                    dtype = builder.format.size_dtype
                    builder.block.symbols[size.serial] = builder.node("size", [value], (1,), dtype, axis=axis)
        self._lower_body(frozen.body)
        builder.root.results = [self._whole(buffer) for buffer in frozen.body.outputs]
        builder.origin = Origin("the conditions on this model's named sizes", None)
        for number, wanted in builder.sizes.assumptions.conditions.values():
            if all(each.operation == "size" for each in symbols_in(number).values()):
                holds = (number if wanted else ~number) if isinstance(number, bool) else number == wanted
                builder.require(scalar(builder, holds, BOOL), f"the sizes must meet {holds!r}")
        self._apply_checks()

    def _apply_checks(self) -> None:
        """Neither format can raise, so a check that fails gathers out of range. Its name is the message."""
        builder, results = self.builder, self.builder.root.results
        dtype, position = builder.format.size_dtype, None
        for holds, message in builder.root.checks:
            zero = indexing.gather(builder.constant([0], dtype), (~holds).cast(dtype), 0)
            zero.name, position = f"check: {message}", zero if position is None else position + zero
        if position is not None:
            at = next((at for at, each in enumerate(results) if not is_empty(each.shape)), 0)
            results[at] = indexing.gather(reshape(results[at], (1, *results[at].shape)), position, 0)

    # Buffers

    def _dtype(self, dtype: DType) -> Dtype:
        if dtype.is_complex or dtype.name == "bfloat16":
            raise self.builder.refusal(f" in {dtype.name}")
        return dtype.numpy

    def _window(self, ref: ir.Ref) -> Strided:
        layout = ref.layout
        if layout.dtype is not ref.buffer.layout.dtype:
            self._dtype(ref.buffer.layout.dtype)
            raise self.builder.refusal(" on memory that is viewed as another dtype")
        return Strided(*self.plain((layout.shape, layout.strides, ref.offset // layout.dtype.itemsize)))

    def _held(self, buffer: ir.Buffer) -> Stored:
        if buffer in self.constants and buffer not in self.stored:
            self._dtype(buffer.layout.dtype)
            array, name = self.constants[buffer].numpy(force=True), self.frozen.weight_names.get(buffer, "")
            order = windows.dense_order(array.shape, buffer.layout.strides)
            if order is None:
                array, order = (
                    np.lib.stride_tricks.as_strided(array, (buffer.layout.span,), (array.itemsize,)),
                    (0,),
                )
            self.stored[buffer] = Stored(self.builder.constant(array, name=name), order)
        if buffer not in self.stored:
            raise self.builder.refusal(" in the gradient of a branch")
        return self.stored[buffer]

    def _read(self, operand: Any) -> Any:
        if not isinstance(operand, ir.Ref):
            return self.plain(operand)
        return windows.read(self._held(operand.buffer), self._window(operand))

    def _whole(self, buffer: ir.Buffer) -> Value:
        return self._read(ir.Ref(buffer, buffer.layout))

    def _define(self, target: ir.Value, value: Value) -> None:
        if isinstance(target, Number):
            self.builder.block.symbols[target.serial] = value
            return
        order = windows.dense_order(*self.plain((target.layout.shape, target.layout.strides)))
        if order is None:
            raise self.builder.refusal(" for a tensor with gaps between its elements")
        self.stored[target] = Stored(value, order)

    # Nodes

    def _lower_body(self, body: ir.Body, origin: Origin | None = None) -> None:
        """With an origin, it is the definition of that operation."""
        self.constants |= body.constants
        self.wanted.update(body.outputs)
        for node in ir.walk(body.nodes):
            self.wanted.update(ir.reads_of(node), ir.joined_by(node))
        self._lower_nodes(body.nodes, origin)

    def _lower_nodes(self, nodes: Sequence[ir.Node], origin: Origin | None = None) -> None:
        builder = self.builder
        for node in nodes:
            match node:
                case ir.Apply():
                    builder.origin = origin or Origin(_describe(node.primitive), node.place)
                    self._apply(node)
                case ir.Read():
                    self._define(node.result, reshape(self._read(node.source), ()))
                case ir.Check():
                    message = "an index or an assertion" if node.numbers else str(node.error())
                    builder.require(scalar(builder, self.plain(node.condition), BOOL), message)
                case ir.Branch() | ir.Loop():
                    self._control(node)
                case ir.Host():
                    builder.origin = Origin(f"`{node.function.__name__}` (a call of Python)", node.place)
                    raise builder.refusal()
                case ir.Save() | ir.Restore():
                    builder.origin = builder.origin._replace(operation="the gradient of a loop")
                    raise builder.refusal()

    def _apply(self, node: ir.Apply) -> None:
        refs = [ref for ref in node.results if ref]
        if not refs:
            raise self.builder.refusal()
        dtypes = [self._dtype(ref.layout.dtype) for ref in refs]
        if all(is_empty(ref.layout.shape) for ref in refs):
            results: Sequence[Any] = [ref and self.builder.constant(0, dtypes[0]) for ref in node.results]
        else:
            results = self._compute(
                node, Call(self.builder, node, self.plain(refs[0].layout.shape), dtypes[0])
            )
        before = {buffer.memory: buffer for buffer in node.overwritten}
        for ref, value in zip(node.results, results):
            if ref is None or value is None:
                continue
            window = self._window(ref)
            value = expand(value.cast(ref.layout.dtype.numpy), window.shape)
            if ref.buffer.memory in before:
                self.stored[ref.buffer] = windows.write(self._held(before[ref.buffer.memory]), window, value)
                before[ref.buffer.memory] = ref.buffer
            else:
                self._define(ref.buffer, value)

    def _compute(self, node: ir.Apply, call: Call) -> Sequence[Value | None]:
        """By the first rule that gives every result that is wanted, or else by the definition."""
        operands = [self._read(each) for each in node.operands]
        keywords = node.primitive.keywords(self.plain(node.parameters))
        wanted = [at for at, ref in enumerate(node.results) if ref and ref.buffer in self.wanted]
        for rule in _rules_for(node.primitive, self.builder.format):
            results = rule(call, *operands, **keywords)
            results = (results,) if isinstance(results, Value) else results
            if results is not None and all(at < len(results) for at in wanted):
                return results
        if node.primitive.definition is None:
            raise self.builder.refusal()
        return self._inline(node, operands, keywords, wanted)

    def _inline(
        self, node: ir.Apply, operands: Sequence[Any], keywords: dict[str, Any], wanted: Sequence[int]
    ) -> list[Value | None]:
        trace, origin, given = FullTrace(), self.builder.origin, []
        trace.assumptions = self.builder.sizes.assumptions
        assert node.primitive.definition is not None
        try:
            with no_grad(), trace.active():
                for operand, ref in zip(operands, node.operands):
                    if isinstance(operand, Value):
                        self._define(buffer := ir.Buffer(ref.layout.resized(operand.shape)), operand)
                        operand = tensor_on(Cell(buffer, trace.root))
                    given.append(operand)
                results = node.primitive.definition(*given, **keywords)
                refs = {
                    at: trace.read(results if isinstance(results, Tensor) else results[at]) for at in wanted
                }
        except CaptureError as error:
            raise self.builder.refusal(" with these operands") from error
        if (name := fixed_size(trace.assumptions)) is not None:
            raise self.builder.refusal(f" along the named size {name!r}. Give that dimension a fixed size")
        body = trace.body(trace.root, (), [ref.buffer for ref in refs.values()])
        self._lower_body(remove_dead_code(body), origin)
        return [self._read(refs.get(at)) for at in range(len(node.results))]

    # Branches and loops. A block's last result says whether its checks held, if it has any.

    def _joined(self, join: ir.Join, side: Any) -> Value:
        if isinstance(side, ir.Buffer):
            return self._whole(side)
        return scalar(self.builder, self.plain(side), dtype_of(self.builder, join.result))

    def _control(self, node: ir.Branch | ir.Loop) -> None:
        builder, is_loop = self.builder, isinstance(node, ir.Loop)
        origin = builder.origin = builder.origin._replace(
            operation=f"a {'loop' if is_loop else 'branch'} that depends on data or on a named size"
        )
        if not builder.format.has_control_flow:
            raise builder.refusal(". Export it as ONNX, or choose with gw.where")
        joins = [join for join in node.joins if join.result is not node.condition]
        if isinstance(node, ir.Loop):
            inputs, blocks = self._loop(node, joins)
        else:
            inputs, blocks = self._branch(node, joins)
        builder.origin = origin
        kinds = [(each.shape, each.dtype) for each in blocks[0].results[is_loop:]]
        made = builder.node("Loop" if is_loop else "If", inputs, (), BOOL, blocks=blocks)
        results = builder.results(made, kinds)
        for join, value in zip(joins, results):
            self._define(join.result, value)
        if len(results) > len(joins):
            builder.require(results[-1], "; ".join(text for block in blocks for _, text in block.checks))

    def _branch(self, node: ir.Branch, joins: Sequence[ir.Join]) -> tuple[list[Any], tuple[Block, ...]]:
        builder, blocks = self.builder, (Block(self.builder.block), Block(self.builder.block))
        condition = scalar(builder, self.plain(node.condition), BOOL)
        for block, nodes, side in zip(blocks, ir.blocks_of(node), ("first", "second")):
            with builder.inside(block):
                visible = {*self.stored, *self.constants}
                self._lower_nodes(nodes)
                block.results = [self._joined(join, getattr(join, side)) for join in joins]
                self.stored = {buffer: each for buffer, each in self.stored.items() if buffer in visible}
        for block in blocks if any(each.checks for each in blocks) else ():
            with builder.inside(block):
                block.results.append(self._all_hold(block))
        return [condition], blocks

    def _loop(self, node: ir.Loop, joins: Sequence[ir.Join]) -> tuple[list[Any], tuple[Block, ...]]:
        """The body takes a counter and the condition, and gives the condition, before what it carries."""
        builder = self.builder
        (going_on,) = (join for join in node.joins if join.result is node.condition)
        inputs = [self._joined(join, join.first) for join in (going_on, *joins)]
        with builder.inside(Block(builder.block)) as body:
            builder.parameter((), builder.format.size_dtype)
            for join, first in zip((going_on, *joins), inputs):
                self._define(join.result, builder.parameter(first.shape, first.dtype))
            self._lower_nodes(node.body)
            body.results = [self._joined(join, join.second) for join in (going_on, *joins)]
            if body.checks:
                builder.parameter((), BOOL)
                inputs.append(builder.constant(True))
                body.results.append(self._all_hold(body))
                body.results[0] &= body.results[-1]
        self._define(going_on.result, builder.constant(False))
        return [None, *inputs], (body,)

    def _all_hold(self, block: Block) -> Value:
        return functools.reduce(
            operator.and_, [holds for holds, _ in block.checks], self.builder.constant(True)
        )


def _describe(primitive: Primitive) -> str:
    if isinstance(primitive, OnHost):
        return f"`{primitive.name}` (a call of NumPy)"
    return f"`{primitive.name}`" if primitive.result_names else f"the kernel `{primitive.name}`"
