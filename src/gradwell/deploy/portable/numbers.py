"""Symbolic numbers as values: arithmetic on the inputs' sizes, and on what is read from tensors."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwell.deploy.portable.builder import Builder
from gradwell.deploy.portable.folding import MOST_FOLDED
from gradwell.deploy.portable.formulas import FORMULAS
from gradwell.deploy.portable.rearranging import concat, reshape
from gradwell.deploy.portable.sizes import depends_on_data, is_fixed
from gradwell.deploy.portable.values import BOOL, FLOAT32, FLOAT64, INT64, Dtype, Value
from gradwell.graph.symbols import factors_of, kind_of

# The primitive for each operation of `symbols.py`, where its name differs.
_PRIMITIVES = {
    "truediv": "true_divide", "floordiv": "floor_divide", "mod": "remainder", "and_": "bitwise_and",
    "or_": "bitwise_or", "xor": "bitwise_xor", "lshift": "bitwise_left_shift", "not_": "logical_not",
    "rshift": "bitwise_right_shift", "min": "minimum", "max": "maximum",
}  # fmt: skip


def real_dtype(builder: Builder) -> Dtype:
    """What a Python float is."""
    return FLOAT64 if FLOAT64 in builder.format.holds else FLOAT32


def dtype_of(builder: Builder, *numbers: Any) -> Dtype:
    """The one that holds them all."""
    kinds = set(map(kind_of, numbers))
    if float in kinds or kinds == {bool}:
        return real_dtype(builder) if float in kinds else BOOL
    is_large = any(abs(each) >= 2**31 if is_fixed(each) else depends_on_data(each) for each in numbers)
    return INT64 if is_large else builder.format.size_dtype


def scalar(builder: Builder, number: Any, dtype: Dtype | None = None) -> Value:
    return reshape(_element(builder, number, dtype or dtype_of(builder, number)), ())


def vector(builder: Builder, numbers: Sequence[Any]) -> Value:
    """Sizes or positions, as the operand of an operation."""
    dtype, parts = builder.format.size_dtype, []
    for are_fixed, group in itertools.groupby(numbers, is_fixed):
        if are_fixed:
            parts.append(builder.constant(list(group), dtype))
        else:
            parts += [reshape(_element(builder, each, dtype), (1,)) for each in group]
    return concat(parts, 0) if parts else builder.constant([], dtype)


def count_up(builder: Builder, count: Any, dtype: Dtype | None = None) -> Value:
    """0, 1, 2 and so on."""
    if is_fixed(count) and count <= MOST_FOLDED:
        return builder.constant(np.arange(count), dtype or builder.format.size_dtype)
    bounds = [scalar(builder, each, builder.format.size_dtype) for each in (0, count, 1)]
    return builder.node("range", bounds, (count,), bounds[0].dtype).cast(dtype or bounds[0].dtype)


def _element(builder: Builder, number: Any, dtype: Dtype) -> Value:
    """With one element, and one dimension or none."""
    if is_fixed(number):
        return builder.constant(number, dtype)
    if not number.operands:
        for block in builder.block.outward():
            if number.serial in block.symbols:
                return block.symbols[number.serial].cast(dtype)
        raise builder.refusal(" in the gradient of a branch")
    operation, common = number.operation, dtype_of(builder, number, *number.operands)
    if number.terms is not None:
        terms = [
            functools.reduce(
                operator.mul, [_element(builder, each, common) for each in (*factors_of(term), n)]
            )
            for term, n in number.terms.items()
        ]
        return functools.reduce(operator.add, terms).cast(dtype)
    function: Callable[..., Value]
    if operation in ("int", "float"):
        function = functools.partial(builder.cast, dtype=dtype_of(builder, number))
    elif (
        operation == "floordiv" and common.kind == "i" and all(map(builder.sizes.is_natural, number.operands))
    ):
        function = operator.truediv
    else:
        function = FORMULAS[_PRIMITIVES.get(operation, operation)]
    return function(*[_element(builder, each, common) for each in number.operands]).cast(dtype)
