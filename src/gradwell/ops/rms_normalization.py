"""Normalisations that divide by a mean of squares: RMS, on layer norm's kernels, and local response."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gradwell.core import dtypes
from gradwell.core.autograd.engine import gradients_of
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import Ints, integers
from gradwell.core.tensor import Tensor
from gradwell.kernels import layer_norm as kernels
from gradwell.kernels.lines import lines_of
from gradwell.ops.checks import require_floats
from gradwell.ops.normalization import Gradients, affine, check_trailing, dense_operand, kernel_arguments
from gradwell.ops.padding import pad
from gradwell.runtime.launch import Launch

__all__ = ["rms_norm"]


def _layouts(x: Layout, weight: Layout | None, eps: type, *, shape: Ints) -> tuple[Layout, Layout]:
    check_trailing("rms_norm", x, weight, None, shape)
    return x.resized(x.shape), x.resized(x.shape[: -len(shape)])


def _launch(
    x: Layout, weight: Layout | None, eps: type, out: Layout, scale: Layout, *, shape: Ints
) -> Launch:
    arguments = kernel_arguments(x, x, weight, None, eps, out, None, scale)
    return kernels.layer_norm.prepare(*arguments, lines_of(scale.numel, math.prod(shape), 1))


def _definition(x: Tensor, weight: Tensor | None, eps: float, *, shape: Ints) -> tuple[Tensor, Tensor]:
    scale = (x.square().mean(tuple(range(-len(shape), 0)), True) + eps).rsqrt()
    return affine(x * scale, weight, None, shape), scale.view(x.shape[: -len(shape)])


def _backward_layouts(
    grad: Layout,
    x: Layout,
    weight: Layout | None,
    scale: Layout,
    eps: type,
    *,
    shape: Ints,
    wanted: tuple[bool, ...],
) -> tuple[Layout | None, ...]:
    return tuple(x.resized(each) if is_wanted else None for each, is_wanted in zip((x.shape, shape), wanted))


def _backward_launch(
    grad: Layout,
    x: Layout,
    weight: Layout | None,
    scale: Layout,
    *rest: Any,
    shape: Ints,
    wanted: tuple[bool, ...],
) -> Launch:
    arguments = kernel_arguments(x, grad, x, weight, None, scale, *rest, None)
    return kernels.layer_norm_backward.prepare(*arguments, scale.numel, math.prod(shape))


def _backward_definition(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    scale: Tensor,
    eps: float,
    *,
    shape: Ints,
    wanted: tuple[bool, ...],
) -> Gradients:
    found = gradients_of(lambda x, weight: _definition(x, weight, eps, shape=shape)[0], [x, weight], [grad])
    return tuple(each if is_wanted else None for each, is_wanted in zip(found, wanted))


def _gradients(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    scale: Tensor,
    eps: float,
    shape: Ints,
    needs: tuple[bool, ...],
) -> Gradients:
    return (*apply(RMS_NORM_BACKWARD, (grad.contiguous(), x, weight, scale, eps), (shape, needs[:2])), None)


RMS_NORM = Primitive(
    "rms_norm",
    _layouts,
    _launch,
    _gradients,
    results=("result", "scale"),
    differentiable=1,
    definition=_definition,
)
RMS_NORM_BACKWARD = Primitive(
    "rms_norm_backward",
    _backward_layouts,
    _backward_launch,
    results=("grad_x", "grad_weight"),
    definition=_backward_definition,
)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    """The input over its root mean square in the last dimensions, times `weight`.

    `eps` is added to the mean square. It defaults to the machine epsilon of float32, or of float64 for that.

    >>> gw.rms_norm(gw.tensor([[2.0, -2.0]]), (2,), eps=0).tolist()
    [[1.0, -1.0]]
    """
    if isinstance(weight, Tensor) and weight.dtype is not input.dtype:  # as under mixed precision
        common = dtypes.promote_types(input.dtype, weight.dtype)
        return rms_norm(input.to(common), normalized_shape, weight.to(common), eps).to(input.dtype)
    if eps is None:
        eps = dtypes.finfo(dtypes.float64 if input.dtype is dtypes.float64 else dtypes.float32).eps
    operands = dense_operand("rms_norm", input), dense_operand("rms_norm", weight), float(eps)
    return apply(RMS_NORM, operands, (integers((normalized_shape,)),))[0]


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`input / (k + alpha * m) ** beta`, where `m` is the mean square over `size` neighbouring channels."""
    if input.ndim < 3:
        raise ValueError(
            f"local_response_norm: expected at least 3 dimensions, but got {tuple(input.shape)}."
        )
    require_floats("local_response_norm", input._layout)
    if size < 1:
        raise RuntimeError(f"local_response_norm: size must be positive, but got {size}.")
    squares = pad(input.square(), (0, 0) * (input.ndim - 2) + (size // 2, (size - 1) // 2))
    first, *others = [squares.narrow(1, start, input.shape[1]) for start in range(size)]
    return input / (sum(others, first) * (alpha / size) + k).pow(beta)
