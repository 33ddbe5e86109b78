"""Tensors whose elements are a formula of their positions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Unpack

from gradwell.compiler import maths, types
from gradwell.compiler.language import Number, bitcast, select
from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import Scalar, dtype_of_number
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import Symbolic, as_float, as_int
from gradwell.core.tensor import Tensor
from gradwell.kernels.ranges import tabulate
from gradwell.ops.checks import require_fits
from gradwell.ops.copying import launch_copy
from gradwell.ops.creation import Options, finished, new_layout
from gradwell.ops.views import as_position
from gradwell.runtime.kernel import Late
from gradwell.runtime.launch import Given, Launch, in_sequence

__all__ = ["arange", "eye", "linspace", "logspace"]


def _table(name: str, function: Callable[..., Any]) -> Primitive:
    """A primitive from a function of a row, a column, the number of columns, and its operands."""

    def lower(*arguments: Any, layout: Layout) -> Launch:
        settings = tuple(Late(types.float64 if kind is float else types.int64) for kind in arguments[:-1])
        return tabulate.prepare(function, settings, layout.buffer, *(1, *layout.shape)[-2:])

    return Primitive(name, lambda *settings, layout: layout, lower)


def _as_double(count: Number) -> Number:
    """Exact below 2**51. Before AVX-512, a conversion from int64 takes an instruction for each lane."""
    return bitcast(count + 0x4338_0000_0000_0000, types.float64) - 1.5 * 2**52


def _between(column: Number, columns: Number, start: Number, end: Number) -> Number:
    """Measured from the nearer end, so that both ends are exact."""
    last = columns - 1
    step = select(last > 0, (end - start) / max(last, 1), 0.0)
    is_early = column < max(columns // 2, 1)
    return select(is_early, start, end) + step * _as_double(select(is_early, column, column - last))


ARANGE = _table("arange", lambda row, column, columns, start, step: start + step * column)
LINSPACE = _table("linspace", lambda row, column, columns, start, end: _between(column, columns, start, end))
LOGSPACE = _table(
    "logspace",
    lambda row, column, columns, start, end, base: maths.pow(base, _between(column, columns, start, end)),
)


def _eye_launch(out: Layout, *, layout: Layout) -> Launch:
    diagonal = out.viewed((min(out.shape),), (sum(out.strides),))
    fills = enumerate((out, diagonal))
    return in_sequence(launch_copy(int, each).taking(value, Given(0)) for value, each in fills)


EYE = Primitive("eye", lambda *settings, layout: layout, _eye_launch)


def _number(name: str, value: Scalar | Tensor) -> int | float:
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(
                f"{name} takes numbers and 0-d tensors, and not the shape {tuple(value.shape)}."
            )
        value = as_position(value) if modes.capture and not value.is_floating_point() else value.item()
    return as_float(value) if dtype_of_number(type(value)).is_floating_point else as_int(value)


def _vector(name: str, count: int, options: Options, dtype: dtypes.DType | None = None) -> Layout:
    if count < 0:
        raise RuntimeError(f"{name}: the number of steps must be non-negative, and it is {count}.")
    layout = new_layout((count,), options, dtype)
    if layout.dtype is dtypes.boolean:
        raise NotImplementedError(f"{name} is not implemented for bool.")
    return layout


def arange(
    start: Scalar | Tensor | None = None,
    end: Scalar | Tensor | None = None,
    step: Scalar | Tensor = 1,
    **options: Unpack[Options],
) -> Tensor:
    """The numbers from `start`, or 0, up to but without `end`. They are int64 unless an argument is a float.

    >>> gw.arange(1, 7, 2)
    tensor([1, 3, 5])
    """
    if end is None:
        start, end = None, start
    if end is None:
        raise TypeError("arange needs an `end`.")
    first, stop, gap = numbers = [
        _number("arange", each) for each in (0 if start is None else start, end, step)
    ]
    is_whole = not any(isinstance(each, float) for each in numbers)
    dtype = _vector("arange", 0, options, dtypes.int64 if is_whole else None).dtype
    if dtype is dtypes.int64 and not is_whole and all(map(math.isfinite, numbers)):
        (first, stop, gap), is_whole = map(int, numbers), True
    if not abs(gap) > 0:
        raise RuntimeError(f"arange: step must be nonzero, and it is {gap} as {dtype.name}.")
    if not is_whole and not (math.isfinite(first) and math.isfinite(stop)):
        raise RuntimeError(f"arange: unsupported range: {first} -> {stop}")
    if stop - first < 0 if gap > 0 else stop - first > 0:
        raise RuntimeError(f"arange: the bounds {first} and {stop} are inconsistent with the step {gap}.")
    count = -((first - stop) // gap) if is_whole else (stop - first) / gap
    if not isinstance(count, Symbolic) and count >= 2**63:
        raise RuntimeError(f"arange: the range from {first} to {stop} by {gap} has too many elements.")
    if not dtype.is_floating_point:
        for each in (first, gap):
            require_fits(each, dtypes.int64)
    kind = as_float if dtype.is_floating_point else as_int
    layout = _vector("arange", as_int(count) if is_whole else math.ceil(count), options, dtype)
    return finished(apply(ARANGE, (kind(first), kind(gap)), (layout,)), options)


def linspace(start: Scalar | Tensor, end: Scalar | Tensor, steps: int, **options: Unpack[Options]) -> Tensor:
    """So many evenly spaced numbers, from `start` to `end` inclusive.

    >>> gw.linspace(0, 4, 3)
    tensor([0., 2., 4.])
    """
    layout = _vector("linspace", steps, options)
    ends = [_number("linspace", each) for each in (start, end)]
    if not layout.dtype.is_floating_point:
        for each in ends:
            require_fits(each, layout.dtype)
        ends = [int(layout.dtype.element(int(each))) for each in ends]
    return finished(apply(LINSPACE, tuple(map(as_float, ends)), (layout,)), options)


def logspace(
    start: Scalar | Tensor, end: Scalar | Tensor, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base` to the power of `linspace(start, end, steps)`."""
    layout = _vector("logspace", steps, options)
    ends = [_number("logspace", each) for each in (start, end)]
    if not layout.dtype.is_floating_point and steps > 1:
        for each in ends:
            require_fits(each, layout.dtype)
        ends = [int(each) for each in ends]
    return finished(apply(LOGSPACE, (*map(float, ends), float(base)), (layout,)), options)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix of `n` rows, and `m` or `n` columns, with 1 on its diagonal and 0 elsewhere."""
    layout = new_layout((n, n if m is None else m), options)
    return finished(apply(EYE, (), (layout.like(layout.dtype.to_real()),)).to(layout.dtype), options)
