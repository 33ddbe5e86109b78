"""The family of reductions: dimensions, result shapes and dtypes, and the launch.

A member is a `Fold` in the kernel language, with a derivative for each operand:

    SUM_OF_CUBES = Reduction("sum_of_cubes", Fold(zero, lambda x: (x * x * x,), add, unchanged), [
        lambda grad, x, layouts, dim: 3 * x * x * unreduced(grad, layouts, dim),
    ])

    apply(SUM_OF_CUBES, (x,), (dim, keepdim, dtype))

The arguments of the fold's term name the operands. Those after the first are numbers, or tensors that
stretch to the first one's shape.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal

from gradwell.core import dtypes
from gradwell.core.dtypes import DType, as_dtype
from gradwell.core.layout import Layout
from gradwell.core.primitive import Derivative, Primitive
from gradwell.core.shapes import Dims, Ints, coalesce, dense_strides, padded, wrap_dims
from gradwell.core.tensor import Tensor
from gradwell.kernels.elementwise import Strided
from gradwell.kernels.extremes import greatest, least
from gradwell.kernels.reduction import (
    MAX_BLOCK,
    Elements,
    Fold,
    Positions,
    Setting,
    Tiling,
    reduction,
    reduction_with_firsts,
)
from gradwell.kernels.vectors import even_block
from gradwell.ops.checks import require_tensors
from gradwell.runtime.kernel import Const, Late
from gradwell.runtime.launch import Launch

DimKey = int | Ints | None

_DIMENSIONS = (2, 4, 8)
_TASK_ELEMENTS = 16384  # also the most that vectors along a part add up: 512 terms in a lane of AVX2
_PART_ROWS = 128  # the most that vectors across a block add up
_FEW = 8  # elements in a line that are too few to be worth a vector, if the other way has more


def dim_key(dim: Dims | None) -> DimKey:
    """The `dim` argument as a parameter, which has to be hashable."""
    if dim is None or type(dim) is int:
        return dim
    return tuple(map(operator.index, dim)) if isinstance(dim, Sequence) else operator.index(dim)


@lru_cache(1024)
def reduced_dims(dim: DimKey, ndim: int) -> Ints:
    """The dimensions that `dim` names, in order. None and the empty tuple name them all."""
    if dim is None or dim == ():
        return tuple(range(ndim))
    return tuple(sorted(wrap_dims(dim, ndim)))[:ndim]


@lru_cache(1024)
def reduced_shape(shape: Ints, dim: DimKey, keepdim: bool = True) -> Ints:
    dims = reduced_dims(dim, len(shape))
    return tuple(1 if each in dims else n for each, n in enumerate(shape) if keepdim or each not in dims)


def reduced_count(shape: Ints, dim: DimKey) -> int:
    """How many elements go into each result."""
    return math.prod([shape[each] for each in reduced_dims(dim, len(shape))])


def unreduced(result: Tensor, layouts: Sequence[Layout], dim: DimKey) -> Tensor:
    """A result or its gradient, in a shape that stretches to that of the operand."""
    shape = layouts[0].shape
    return result if result._layout.ndim in (0, len(shape)) else result.view(reduced_shape(shape, dim))


def same_dtype(dtype: DType) -> DType:
    return dtype


def setting(computed: DType) -> Setting:
    """A number that is an operand of a reduction which computes in this dtype."""
    return Setting(Late((computed if computed.is_floating_point else dtypes.float64).element))


class Reduction(Primitive):
    """A primitive that folds some dimensions away. Its parameters are `dim`, `keepdim` and `dtype`.

    computes_in: from the operand's dtype to the one that it is converted to, unless `dtype` says otherwise.
    gives: the dtype of each result, with None for the one that it computes in.
    has_identity: whether there is a result for no elements.
    extra: the term's last argument is no operand. It is the element's "position" among those that are
        reduced, or the "first" of those elements.
    cycles: a rough cost of the term and the merge for one vector of elements.
    """

    def __init__(
        self,
        name: str,
        fold: Fold,
        derivatives: Sequence[Derivative | None] | Derivative | None = None,
        *,
        computes_in: Callable[[DType], DType] = same_dtype,
        gives: Sequence[DType | None] = (None,),
        has_identity: bool = True,
        extra: Literal["position", "first"] | None = None,
        cycles: int = 2,
        **options: Any,
    ) -> None:
        super().__init__(name, self._infer, self._lower, derivatives, named_by=fold.term, **options)
        self.operand_names = self.operand_names[: -1 if extra else None]
        self.parameter_names = ("dim", "keepdim", "dtype")
        self.fold = fold
        self.computes_in = computes_in
        self.gives = gives
        self.has_identity = has_identity
        self.extra = extra
        self.cycles = cycles

    def computing_dtype(self, x: Layout, dtype: DType | None) -> DType:
        return self.computes_in(x.dtype) if dtype is None else as_dtype(dtype)

    def _infer(self, x: Layout, *_: Any, dim: DimKey, keepdim: bool, dtype: DType | None) -> Any:
        require_tensors(self.name, x)
        if not isinstance(keepdim, int):
            raise TypeError(f"{self.name}: keepdim must be a bool, but got {keepdim!r}.")
        computed, shape = self.computing_dtype(x, dtype), reduced_shape(x.shape, dim, keepdim)
        if not self.has_identity and not reduced_count(x.shape, dim):
            if dim is None or dim == ():
                raise RuntimeError(f"{self.name}: a tensor of shape {x.shape} has no elements: give a `dim`.")
            raise IndexError(f"{self.name}: the shape {x.shape} has no elements along dim={dim}.")
        layouts = tuple(x.resized(shape, each or computed) for each in self.gives)
        return layouts if len(layouts) > 1 else layouts[0]

    def _lower(self, *layouts: Any, dim: DimKey, keepdim: bool, dtype: DType | None) -> Launch:
        operands, results = layouts[: -len(self.gives)], layouts[-len(self.gives) :]
        x = operands[0]
        computed = self.computing_dtype(x, dtype)
        nest = Nest(x, reduced_dims(dim, x.ndim), operands[1:], self.extra == "position", self.cycles)
        inputs: list[Any] = [
            nest.elements(each, each.buffer, computed) if isinstance(each, Layout) else setting(computed)
            for each in operands
        ]
        outputs = tuple(nest.results(result.buffer) for result in results)
        if self.extra:
            inputs.append(nest.positions() if self.extra == "position" else nest.firsts(computed))
        kernel = reduction_with_firsts if self.extra == "first" else reduction
        return kernel.prepare(self.fold, tuple(inputs), outputs, nest.tiling)


class Nest:
    """The loops of a reduction of `x`, in its order in memory, and the tensors' strides in those loops."""

    def __init__(
        self, x: Layout, dims: Ints, others: Sequence[Any] = (), counts: bool = False, cycles: int = 2
    ) -> None:
        self._tensors = [x, *(each for each in others if isinstance(each, Layout))]
        kept_shape = reduced_shape(x.shape, dims) if dims else x.shape
        counted_shape = [n if dim in dims else 1 for dim, n in enumerate(x.shape)]
        # Strides for each tensor, then for the results, then for the positions.
        strides = [each.broadcast_strides(x.shape) for each in self._tensors]
        strides.append(tuple(0 if dim in dims else s for dim, s in enumerate(dense_strides(kept_shape))))
        strides.append(
            tuple(s * (counts and dim in dims) for dim, s in enumerate(dense_strides(counted_shape)))
        )

        def loops(is_reduced: bool) -> tuple[Ints, list[Ints]]:
            order = [dim for dim in x.order if (dim in dims) == is_reduced]
            sizes, steps = coalesce(
                [x.shape[d] for d in order], [[each[d] for d in order] for each in strides]
            )
            return padded(sizes, 1, _DIMENSIONS), [padded(each, 0, _DIMENSIONS) for each in steps]

        (kept, kept_strides), (reduced, reduced_strides) = loops(False), loops(True)
        is_along = _prefers_along(kept[-1], kept_strides[0][-1], reduced[-1], reduced_strides[0][-1])
        self.tiling = _tiling(kept, reduced, is_along, cycles + len(self._tensors))
        self._strides = list(zip(kept_strides, reduced_strides))

    def elements(self, tensor: Layout, data: Any, dtype: DType) -> Elements:
        """One of the tensors, to be read from `data` as `dtype`."""
        return self._elements(*self._strides[self._tensors.index(tensor)], data, dtype)

    def firsts(self, dtype: DType) -> Elements:
        """The first element of `x` that goes into each result."""
        kept, reduced = self._strides[0]
        return self._elements(kept, (0,) * len(reduced), None, dtype)

    def per_result(self, data: Any, dtype: DType) -> Elements:
        """A contiguous tensor with one element for each result."""
        return self._elements(*self._strides[-2], data, dtype)

    def _elements(self, kept: Ints, reduced: Ints, data: Any, dtype: DType) -> Elements:
        if not self.tiling.is_along:
            return Elements(data, (*_with_constant_step(kept), *reduced), None, dtype.element)
        step: Any = Const(reduced[-1]) if reduced[-1] in (0, 1) else None
        return Elements(data, (*kept, *_with_constant_step(reduced)), step, dtype.element)

    def positions(self) -> Positions:
        kept, reduced = self._strides[-1]
        return Positions((*[Const(0)] * len(kept), *reduced))

    def results(self, data: Any) -> Strided:
        """A contiguous result."""
        *outer, last = self._strides[-2][0]
        return Strided(data, (*outer, Const(1) if last in (0, 1) else last))


def _with_constant_step(strides: Ints) -> tuple[Any, ...]:
    return (*strides[:-1], Const(strides[-1]) if strides[-1] in (0, 1) else strides[-1])


def _prefers_along(results: int, result_stride: int, columns: int, column_stride: int) -> bool:
    if results == 1 or columns == 1:
        return results == 1
    if column_stride <= result_stride:
        return columns >= _FEW // 2 or results < _FEW
    return results < _FEW // 2 and columns >= _FEW


def _tiling(kept: Ints, reduced: Ints, is_along: bool, cycles: int) -> Tiling:
    rows, columns = math.prod(reduced[:-1]), reduced[-1]
    most = _TASK_ELEMENTS if is_along else _PART_ROWS
    part_columns = even_block(columns, most, 64 if is_along else 4)
    width = greatest(least(part_columns, columns), 1)
    # A short row fills only some lanes, and so counts as a longer one.
    part_rows = even_block(rows, greatest(most // greatest(width, 16 if is_along else 1), 1))
    elements = part_rows * width
    block = (
        even_block(kept[-1], least(greatest(_TASK_ELEMENTS // elements, 1), MAX_BLOCK))
        if is_along
        else even_block(kept[-1], MAX_BLOCK, 16)
    )
    results = least(block, kept[-1])
    vectors = results * (elements // 8 + 8) if is_along else (results // 8 + 1) * elements
    return Tiling(kept, reduced, block, (part_rows, part_columns), is_along, vectors * cycles)
