"""How the compiler sees the operands of a user's kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradwell.compiler.frontend.values import Array
from gradwell.core import dtypes
from gradwell.core.layout import Layout
from gradwell.core.tensor import Tensor
from gradwell.runtime.kernel import Const, Late


def kinds_of(operands: Sequence[Any]) -> tuple[Any, ...]:
    """What decides the kernel's IR: a dtype and a number of dimensions, or the class of a number."""
    return tuple(
        [(x._layout.dtype, x._layout.ndim) if isinstance(x, Tensor) else x.__class__ for x in operands]
    )


def stand_ins(kinds: Sequence[Any], fixed_sizes: Sequence[Sequence[int]], checked: bool) -> list[Any]:
    """Operands of these kinds, for a look at the IR. Their sizes and strides are all run-time values."""

    def stand_in(kind: Any, fixed: Sequence[int]) -> Any:
        if not isinstance(kind, tuple):
            return _number(kind, [each[0] for each in kinds if isinstance(each, tuple)])
        dtype, ndim = kind
        shape = (2,) * (ndim - len(fixed)) + tuple(map(Const, fixed))
        return Array(Late(dtype.element.pointer), shape, (2,) * ndim, checked)

    return list(map(stand_in, kinds, fixed_sizes))


def described(operands: Sequence[Any], fixed_sizes: Sequence[Sequence[int]], checked: bool) -> list[Any]:
    """From a layout for each tensor and a class for each number."""
    types = [each.dtype for each in operands if isinstance(each, Layout)]
    return [
        array_of(each, each.shape, fixed, checked) if isinstance(each, Layout) else _number(each, types)
        for each, fixed in zip(operands, fixed_sizes)
    ]


def array_of(layout: Layout, shape: Sequence[int], fixed: Sequence[int], checked: bool) -> Array:
    """A stride of 1 is compiled in, and so is any that steps over fixed axes alone."""
    free, run, small = len(shape) - len(fixed), 1, {1}
    for size in reversed(fixed):
        small.add(run := run * size)
    strides = tuple(Const(stride) if stride in small else stride for stride in layout.strides)
    return Array(layout.buffer, (*shape[:free], *map(Const, fixed)), strides, checked)


def _number(kind: type, tensor_types: Sequence[dtypes.DType]) -> Late:
    real = dtypes.float64 if dtypes.float64 in tensor_types else dtypes.float32
    return Late({bool: dtypes.boolean, int: dtypes.int64, float: real}[kind].element)
