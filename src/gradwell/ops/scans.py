"""The family of scans: running totals along one dimension."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import DType
from gradwell.core.layout import Layout
from gradwell.core.primitive import Derivative, Primitive
from gradwell.core.shapes import wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.kernels.scans import scan
from gradwell.ops.attach import deliver, method, numpy_keywords
from gradwell.ops.checks import require_one_dtype
from gradwell.ops.joining import cat
from gradwell.runtime.launch import Launch

__all__ = ["cumprod", "cumsum"]


class Scan(Primitive):
    """A total that starts at `identity`, then is `combine(total, x)` at each step in a direction, 1 or -1.

    With a second operand `y`, it becomes `combine(total, x, y)`. Floats are totalled in float64.
    """

    def __init__(
        self,
        name: str,
        combine: Callable[..., Any],
        identity: int,
        derivatives: Sequence[Derivative | None] | Derivative,
    ) -> None:
        super().__init__(name, self._infer, self._lower, derivatives)
        self.combine, self.identity = combine, identity

    def __call__(self, x: Tensor, dim: int, direction: int, y: Tensor | None = None) -> Tensor:
        return apply(self, (x.contiguous(), None if y is None else y.contiguous()), (dim, direction))

    def _infer(self, x: Layout, y: Layout | None, *, dim: int, direction: int) -> Layout:
        require_one_dtype(self.name, x, y)
        if x.dtype is dtypes.boolean:
            raise NotImplementedError(f"{self.name} is not implemented for a bool result: it needs numbers.")
        assert all(each is None or (each.is_contiguous and each.shape == x.shape) for each in (x, y))
        return x.resized(x.shape)

    def _lower(self, x: Layout, y: Layout | None, out: Layout, *, dim: int, direction: int) -> Launch:
        outer, length, columns = map(math.prod, (x.shape[:dim], x.shape[dim : dim + 1], x.shape[dim + 1 :]))
        return scan.prepare(
            self.combine,
            tuple(each.buffer for each in (x, y) if each is not None),
            out.buffer,
            (dtypes.float64 if x.dtype.is_floating_point else dtypes.int64).element,
            self.identity,
            (outer, length, columns),
            direction,
            columns == 1,
        )


def _previous(x: Tensor, dim: int, direction: int, first: int) -> Tensor:
    """At each step in a direction, the element of the step before."""
    if not x.ndim or x.size(dim) < 2:
        return x.new_full(x.shape, first)
    edge = x.new_full((*x.shape[:dim], 1, *x.shape[dim + 1 :]), first)
    return cat([edge, x.narrow(dim, int(direction < 0), x.size(dim) - 1)][::direction], dim)


def _by_total(grad: Tensor, x: Tensor, dim: int, direction: int) -> Tensor:
    """The whole gradient of each total, where the next total is that one times the next `x`."""
    return RECURRENCE(_previous(x, dim, -direction, 0), dim, -direction, grad)


def _unmultiply(grad: Tensor, x: Tensor, result: Tensor, dim: int, direction: int) -> Tensor:
    # Nothing is divided, so zeros need no care. One factor alone may be too large for float32.
    return _by_total(grad.double(), x.double(), dim, direction) * _previous(result, dim, direction, 1)


def _unrecur(grad: Tensor, x: Tensor, result: Tensor, dim: int, direction: int) -> tuple[Tensor, Tensor]:
    whole = _by_total(grad, x, dim, direction)
    return whole * _previous(result, dim, direction, 0), whole


CUMSUM: Scan = Scan(
    "cumsum",
    lambda total, x: total + x,
    0,
    [lambda grad, dim, direction: CUMSUM(grad, dim, -direction), None],
)
CUMPROD = Scan("cumprod", lambda total, x: total * x, 1, [_unmultiply, None])
RECURRENCE = Scan("recurrence", lambda total, x, y: total * x + y, 0, _unrecur)


def _run(primitive: Scan, input: Tensor, dim: int, dtype: DType | None, out: Tensor | None) -> Tensor:
    if out is not None and dtype not in (None, out.dtype):
        raise RuntimeError(f"{primitive.name}: the result is to be {dtype}, but goes into {out.dtype}.")
    dtype = dtype or (
        out.dtype if out is not None else input.dtype if input.dtype.is_differentiable else dtypes.int64
    )
    result = primitive(input.to(dtype), wrap_dim(dim, input.ndim), 1)
    return deliver(result, out)


def _run_in_place(primitive: Scan, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    if dtype not in (None, input.dtype):
        raise RuntimeError(f"{primitive.name}_: the result is to be {dtype}, but goes into {input.dtype}.")
    return input.copy_(_run(primitive, input.clone(), dim, input.dtype, None))


@method
@numpy_keywords
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
    """The running sum along a dimension. Integers and bools give int64, unless `dtype` says otherwise.

    >>> gw.tensor([1, 2, 3]).cumsum(0)
    tensor([1, 3, 6])
    """
    return _run(CUMSUM, input, dim, dtype, out)


@method
@numpy_keywords
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
    """The running product along a dimension. Integers and bools give int64, unless `dtype` says otherwise."""
    return _run(CUMPROD, input, dim, dtype, out)


@method
def cumsum_(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """`cumsum` in place."""
    return _run_in_place(CUMSUM, input, dim, dtype)


@method
def cumprod_(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """`cumprod` in place."""
    return _run_in_place(CUMPROD, input, dim, dtype)
