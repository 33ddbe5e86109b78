"""Softmax and its logarithm."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from gradwell.core.dispatch import apply
from gradwell.core.dtypes import DType
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.kernels import softmax as kernels
from gradwell.kernels.lines import Lines, lines_of
from gradwell.ops.attach import deliver, method, numpy_keywords
from gradwell.ops.checks import require_floats
from gradwell.runtime.kernel import Kernel
from gradwell.runtime.launch import Launch

__all__ = ["log_softmax", "softmax"]


def lines_along(x: Layout, dim: int) -> Lines:
    shape, dim = x.shape or (1,), wrap_dim(dim, x.ndim)
    return lines_of(math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]))


def _lowering(kernel: Kernel) -> Callable[..., Launch]:
    return lambda *layouts, dim: kernel.prepare(
        *(each.buffer for each in layouts), lines_along(layouts[0], dim)
    )


def _with_backward(
    name: str, kernel: Kernel, backward_kernel: Kernel, definition: Any, backward_definition: Any
) -> Primitive:
    """The primitive of a contiguous tensor, whose gradient is a second one that needs only the result."""

    def layout(x: Layout, *, dim: int) -> Layout:
        require_floats(name, x)
        wrap_dim(dim, x.ndim)
        return x.resized(x.shape)

    def backward_layout(grad: Layout, shares: Layout, *, dim: int) -> Layout:
        return shares

    def gradient(grad: Tensor, result: Tensor, dim: int) -> Tensor:
        return apply(backward, (grad.contiguous(), result.contiguous()), (dim,))

    backward = Primitive(
        f"{name}_backward", backward_layout, _lowering(backward_kernel), definition=backward_definition
    )
    return Primitive(name, layout, _lowering(kernel), [gradient], definition=definition)


def _log_softmax_definition(x: Tensor, *, dim: int) -> Tensor:
    shifted = x - x.detach().amax(dim, True) if x.numel() else x
    return shifted - shifted.exp().sum(dim, True).log()


SOFTMAX = _with_backward(
    "softmax",
    kernels.softmax,
    kernels.softmax_backward,
    lambda x, *, dim: _log_softmax_definition(x, dim=dim).exp(),
    lambda grad, shares, *, dim: shares * (grad - (grad * shares).sum(dim, True)),
)
LOG_SOFTMAX = _with_backward(
    "log_softmax",
    kernels.log_softmax,
    kernels.log_softmax_backward,
    _log_softmax_definition,
    lambda grad, shares, *, dim: grad - shares.exp() * grad.sum(dim, True),
)


def _run(primitive: Primitive, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    if not isinstance(input, Tensor):
        raise TypeError(f"{primitive.name}: expected a tensor, but got {type(input).__name__}.")
    if dtype is not None:
        input = input.to(dtype)
    return apply(
        primitive, (input if input._layout.is_contiguous else input.contiguous(),), (operator.index(dim),)
    )


@method
@numpy_keywords
def softmax(input: Tensor, dim: int, dtype: DType | None = None, *, out: Tensor | None = None) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`. With `dtype`, the input is converted first.

    >>> gw.zeros(4).softmax(0).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """
    return deliver(_run(SOFTMAX, input, dim, dtype), out)


@method
@numpy_keywords
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of `softmax`, accurate where that would round to zero."""
    return deliver(_run(LOG_SOFTMAX, input, dim, dtype), out)
