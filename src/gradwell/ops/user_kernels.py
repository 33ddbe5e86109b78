"""`gw.kernel`: a user's function in the kernel language, called on tensors."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np

from gradwell.compiler import ir
from gradwell.compiler.errors import KernelError
from gradwell.compiler.fingerprint import fingerprint
from gradwell.compiler.frontend.values import Array, leaves
from gradwell.compiler.language import parallel
from gradwell.compiler.source import file_source
from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import as_float, as_int
from gradwell.core.tensor import Tensor
from gradwell.ops.interchange import as_array, from_numpy
from gradwell.runtime.kernel import Const, Kernel, Late
from gradwell.runtime.launch import Given, Launch
from gradwell.runtime.numpy_arrays import why_unwritable

__all__ = ["KernelError", "kernel", "parallel"]

_REMEMBERED_VARIANTS = 256


@dataclass(frozen=True)
class _Variant:
    """What a call has besides its tensors and numbers. The digest stands for all of it, globals included."""

    digest: str
    constants: dict[int, Any] = field(compare=False)  # by position among the arguments
    positions: tuple[int, ...]  # of the operands among the arguments


class UserKernel:
    """A function that runs as machine code, and writes into its tensors."""

    def __init__(self, function: Callable[..., None], check_bounds: bool) -> None:
        self._kernel = Kernel(function, is_users=True)
        self._check_bounds = check_bounds
        self._signature = inspect.signature(function)
        self._writer, self._checker = (
            Primitive(
                function.__name__, lambda *operands, variant: (), self._launch, results=(), updates=updates
            )
            for updates in (True, False)
        )
        self._written: dict[tuple[Any, ...], set[int]] = {}
        file_source(self._kernel.function)  # read now, while the file is still what Python imported
        functools.update_wrapper(self, function)

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        bound = self._signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        if bound.kwargs:
            raise NotImplementedError(
                f"A kernel can't have the keyword-only parameter `{next(iter(bound.kwargs))}`."
            )
        values = [_as_argument(value) for value in bound.args]
        operands = {at: value for at, value in enumerate(values) if isinstance(value, Tensor | int | float)}
        constants = {at: value for at, value in enumerate(values) if at not in operands}
        tensors = {at: value for at, value in operands.items() if isinstance(value, Tensor)}
        if any(not tensor.is_cpu for tensor in tensors.values()):
            raise RuntimeError(
                f"`{self._writer.name}` got a tensor on meta, which has no data to compute on."
            )
        if modes.grad_enabled and any(tensor.requires_grad for tensor in tensors.values()):
            raise NotImplementedError(
                f"`{self._writer.name}` got a tensor that requires grad, and kernels can't be "
                "differentiated. Call it under gw.no_grad(), or give it a backward pass with "
                "gw.autograd.Function."
            )
        variant = _Variant(fingerprint(self._kernel.function, constants), constants, tuple(operands))
        layouts = [getattr(value, "_layout", value.__class__) for value in operands.values()]
        written = self._find_written(layouts, variant)
        if not modes.capture:  # where what is read is copied first, if need be
            self._refuse_overlaps(tensors, written)
        # Dispatch takes the operands that are written first.
        order = sorted(operands, key=lambda at: at not in written)
        given = [operands[at] for at in order]
        parameters = (_Variant(variant.digest, constants, tuple(order)),)
        if written:
            apply(self._writer, given, parameters, tuple(tensors[at] for at in order[: len(written)]))
        else:  # it can still raise
            apply(self._checker, given, parameters)

    def _arguments(self, operands: Sequence[Any], variant: _Variant) -> list[Any]:
        is_double = any(isinstance(each, Layout) and each.dtype is dtypes.float64 for each in operands)
        numbers = {
            bool: dtypes.boolean,
            int: dtypes.int64,
            float: dtypes.float64 if is_double else dtypes.float32,
        }

        def describe(operand: Any) -> Any:
            if not isinstance(operand, Layout):
                return Late(numbers[operand].element)
            strides = tuple(Const(1) if stride == 1 else stride for stride in operand.strides)
            return Array(operand.buffer, operand.shape, strides, self._check_bounds)

        described = {**variant.constants, **dict(zip(variant.positions, map(describe, operands)))}
        return [described[position] for position in sorted(described)]

    def _launch(self, *operands: Any, variant: _Variant) -> Launch:
        launch = self._kernel.prepare(*self._arguments(operands, variant))
        order = [variant.positions.index(position) for position in sorted(variant.positions)]
        return launch.taking(*map(Given, order))

    def _find_written(self, operands: Sequence[Any], variant: _Variant) -> set[int]:
        """The positions of the arguments that the kernel may write."""
        key = (variant, *((each.dtype, each.ndim) if isinstance(each, Layout) else each for each in operands))
        if key not in self._written:
            if len(self._written) >= _REMEMBERED_VARIANTS:
                self._written.clear()
            operands = [
                each.resized((2,) * each.ndim) if isinstance(each, Layout) else each for each in operands
            ]
            body = self._kernel.translate(*self._arguments(operands, variant)).body
            roots = {each.buffer for each in ir.walk(body) if isinstance(each, ir.Store | ir.Accumulate)}
            pointers = {
                value: at for value, at in zip(body.parameters, variant.positions) if value.type.pointee
            }
            # A store through a pointer that a branch chose could reach any argument of its type.
            chosen = {root.type for root in roots - pointers.keys()}
            self._written[key] = {
                at for value, at in pointers.items() if value in roots or value.type in chosen
            }
        return self._written[key]

    def _refuse_overlaps(self, tensors: dict[int, Tensor], written: set[int]) -> None:
        arrays = {at: as_array(tensor) for at, tensor in tensors.items()}
        for at in written:
            if problem := why_unwritable(
                arrays[at], [array for other, array in arrays.items() if other != at]
            ):
                raise RuntimeError(
                    f"`{self._writer.name}` writes its argument {at}, which {problem}. Pass a clone."
                )


def _as_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return from_numpy(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float) and not isinstance(value, bool):  # perhaps of a subclass, like IntEnum
        return as_int(value) if isinstance(value, int) else as_float(value)
    if not isinstance(value, Tensor) and any(isinstance(leaf, Tensor | np.ndarray) for leaf in leaves(value)):
        raise TypeError("A kernel takes each tensor as an argument of its own, not inside a list or a tuple.")
    return value


@overload
def kernel(function: Callable[..., None], /) -> UserKernel: ...
@overload
def kernel(*, check_bounds: bool = True) -> Callable[[Callable[..., None]], UserKernel]: ...
def kernel(function: Callable[..., None] | None = None, /, *, check_bounds: bool = True) -> Any:
    """Compile a function of tensors, NumPy arrays and numbers into threaded, vectorised machine code.

    It writes its results into its tensors. `for i in gw.parallel(n)` is a loop whose iterations are
    independent. An index out of range raises `IndexError`, unless `check_bounds` is False.
    """
    decorate = functools.partial(UserKernel, check_bounds=check_bounds)
    return decorate if function is None else decorate(function)
