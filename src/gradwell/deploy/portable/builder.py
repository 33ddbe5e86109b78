"""`Builder` makes values. It shares equal ones, folds constants, and keeps to the format's dtypes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from gradwell.deploy.errors import ExportError
from gradwell.deploy.portable.folding import folded
from gradwell.deploy.portable.rearranging import expand, reshape, transpose, untransposed
from gradwell.deploy.portable.sizes import Sizes, broadcast, is_fixed
from gradwell.deploy.portable.values import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    Block,
    Dtype,
    Format,
    Origin,
    Shape,
    Value,
)
from gradwell.graph.symbols import identity

_TESTS = ("eq", "ne", "lt", "le", "gt", "ge", "isnan")
_NARROWED = ("div", "argmax", "argmin")  # if int64 is missing, these take int32 and check their operands
_NEUTRAL = {"mul": 1, "div": 1, "and": True, "or": False}  # as the second operand
_MOST_COMPARED = 4096  # elements of constants that are shared when they are equal


class Builder:
    def __init__(self, format: Format, sizes: Sizes) -> None:
        self.format, self.sizes = format, sizes
        self.root = self.block = Block(None)
        self.origin = Origin("this input", None)

    def refusal(self, reason: str = "") -> ExportError:
        operation, place = self.origin
        return ExportError(f"{self.format.name} can't hold {operation}{reason}.", place)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    # Sources

    def parameter(self, shape: Shape, dtype: Dtype, name: str = "") -> Value:
        value = Value(self, "parameter", (), shape, dtype, {}, self.block, self.origin, name=name)
        self.block.parameters.append(value)
        return value

    def constant(self, data: Any, dtype: Dtype | None = None, name: str = "") -> Value:
        """A number is converted as a tensor's element would be."""
        with np.errstate(all="ignore"):
            array = np.asarray(data) if dtype is None else np.asarray(data).astype(dtype, copy=False)
        op = "weight" if name and not self.format.folds_weights else "constant"
        value = Value(self, op, (), array.shape, array.dtype, {}, self.root, self.origin, array, name)
        if name or array.size > _MOST_COMPARED:
            return value
        return self.root.known.setdefault((array.dtype, array.shape, array.tobytes()), value)

    def full(self, shape: Shape, number: Any, dtype: Dtype) -> Value:
        return expand(self.constant(number, dtype), shape)

    # Operations

    def node(self, op: str, inputs: Sequence[Any], shape: Shape, dtype: Dtype, /, **settings: Any) -> Value:
        key = op, tuple(inputs), dtype, _key(tuple(shape)), _key(tuple(settings.items()))
        for block in self.block.outward():
            if key in block.known:
                return block.known[key]
        if (array := folded(op, inputs, shape, dtype, settings)) is not None:
            value = self.constant(array, name=next((each.name for each in inputs if each.name), ""))
        else:
            value = Value(self, op, tuple(inputs), tuple(shape), dtype, settings, self.block, self.origin)
        return self.block.known.setdefault(key, value)

    def results(self, value: Value, kinds: Sequence[tuple[Shape, Dtype]]) -> list[Value]:
        """Those of an operation that has several."""
        value.settings["results"] = len(kinds)
        return [self.node("result", [value], *kind, index=index) for index, kind in enumerate(kinds)]

    def carrier(self, op: str, dtype: Dtype) -> Dtype | None:
        """The dtype in which the format computes `op`: this one, or a wider one that gives the same."""
        wider = [each for each in ((FLOAT32,) if dtype.kind == "f" else (INT32, INT64)) if each > dtype]
        return next((each for each in (dtype, *wider) if each in self.format.computes.get(op, ())), None)

    def has(self, op: str, dtype: Dtype) -> bool:
        return self.carrier(op, dtype) is not None

    def compute(
        self, op: str, inputs: Sequence[Value], shape: Shape, dtype: Dtype, /, **settings: Any
    ) -> Value:
        """A node whose last input has the dtype that it computes in."""
        given = inputs[-1].dtype
        if (carrier := self.carrier(op, given)) is None:
            if folded(op, inputs, shape, dtype, settings) is not None:
                return self.node(op, inputs, shape, dtype, **settings)
            if given != INT64 or op not in _NARROWED or (carrier := self.carrier(op, INT32)) is None:
                raise self.refusal(f" in {given}")
            for each in inputs:
                fits = each.cast(INT32).cast(INT64).equals(each)
                self.require(fits, f"the operands of {self.origin.operation} must fit into int32")
        kept = int(op == "where")  # its condition
        inputs = [*inputs[:kept], *(each.cast(carrier) for each in inputs[kept:])]
        is_carried = dtype == given and op not in (*_TESTS, "argmax", "argmin")
        return self.node(op, inputs, shape, carrier if is_carried else dtype, **settings).cast(dtype)

    def elementwise(self, op: str, *operands: Any, **settings: Any) -> Value:
        """It goes before any expansion or transposition of its operands, which may then cancel later."""
        dtype = next(each.dtype for each in operands[op == "where" :] if isinstance(each, Value))
        values = [each if isinstance(each, Value) else self.constant(each, dtype) for each in operands]
        shape = broadcast(*(each.shape for each in values))
        neutral = 0 if op in ("add", "sub") and dtype.kind != "f" else _NEUTRAL.get(op)
        if neutral is not None:
            for kept, other in (values, values[::-1])[: 1 if op in ("sub", "div") else 2]:
                if other.number == neutral:
                    return expand(kept, shape)
        values, order = untransposed([each.inputs[0] if each.op == "expand" else each for each in values])
        inner = broadcast(*(each.shape for each in values))
        if op == "cast":
            result = self.node(op, values, inner, settings["to"], **settings)
        else:
            result = self.compute(op, values, inner, BOOL if op in _TESTS else dtype, **settings)
        return expand(result if order is None else transpose(result, order), shape)

    def cast(self, x: Value, dtype: Dtype) -> Value:
        if x.op == "cast" and (source := x.inputs[0]).dtype == dtype and _holds_all(x.dtype, dtype):
            return source
        return x if x.dtype == dtype else self.elementwise("cast", x, to=dtype)

    def require(self, condition: Value, message: str) -> None:
        """Make the exported model fail unless every element is true."""
        if is_fixed(count := math.prod(condition.shape)) and count <= 1:
            holds = reshape(condition, ()) if count else self.constant(True)
        else:
            holds = self.compute(
                "amin", [condition], (), BOOL, axes=tuple(range(condition.ndim)), keepdim=False
            )
        if holds.number is not True:
            self.block.checks.append((holds, message))


def _holds_all(wide: Dtype, narrow: Dtype) -> bool:
    """NumPy takes int64 for safe in float64, which it isn't."""
    return np.can_cast(narrow, wide) and wide.itemsize > narrow.itemsize


def _key(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_key, value))
    return identity(value) if isinstance(value, int | float) else value
