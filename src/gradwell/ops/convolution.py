"""Two-dimensional convolution.

It is three primitives: the convolution and its two gradients. Each is linear in both of its operands, and its
derivatives are the other two, which gives every order.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import Ints, MemoryFormat, channels_last, contiguous_format, format_order
from gradwell.core.tensor import Tensor
from gradwell.kernels.convolution import launches
from gradwell.kernels.convolution.launches import Convolution, Operand, Pair
from gradwell.ops.checks import require_floats
from gradwell.ops.copying import launch_copy
from gradwell.runtime.launch import Given, Launch

__all__ = ["conv2d"]

# A task copies all the pixels that one step of the filters passes over, skipped ones and padding included.
_MOST_PIXELS_IN_A_STEP = 1 << 22
_MOST_PADDING = 1 << 31


class Sliding(NamedTuple):
    """How the filters move over the input."""

    stride: Pair
    padding: Pair  # above and to the left
    far_padding: Pair  # below and to the right
    dilation: Pair
    groups: int


def _check_channels(input: Layout, weight: Layout, bias: Layout | None, groups: int) -> None:
    filters, channels = weight.shape[:2]
    if not weight.numel:
        raise RuntimeError(f"conv2d: the weight can't be empty, and its shape is {weight.shape}.")
    if filters % groups:
        raise RuntimeError(
            f"conv2d: the {filters} filters of the weight {weight.shape} don't divide into {groups} groups."
        )
    if input.shape[1] != channels * groups:
        raise RuntimeError(
            f"conv2d: with groups={groups}, the weight {weight.shape} needs {channels * groups} channels, "
            f"but the input {input.shape} has {input.shape[1]}."
        )
    if bias is not None and bias.shape != (filters,):
        raise RuntimeError(
            f"conv2d: the weight {weight.shape} needs a bias of shape ({filters},), but got {bias.shape}."
        )


def _output_layout(input: Layout, weight: Layout, bias: Layout | None, *, sliding: Sliding) -> Layout:
    require_floats("conv2d", input, weight, bias)
    _check_channels(input, weight, bias, sliding.groups)
    if input.shape[0] and not input.numel:
        raise RuntimeError(f"conv2d: only the batch may be empty, but the input's shape is {input.shape}.")
    padded = tuple(map(sum, zip(input.shape[2:], sliding.padding, sliding.far_padding)))
    reach = tuple((taps - 1) * gap + 1 for taps, gap in zip(weight.shape[2:], sliding.dilation))
    if any(map(operator.lt, padded, reach)):
        raise RuntimeError(
            f"conv2d: the filters span {reach}, which is more than the padded input's {padded}."
        )
    sizes = [(size - span) // step + 1 for size, span, step in zip(padded, reach, sliding.stride)]
    covered = [span + (step if size > 1 else 0) for size, span, step in zip(sizes, reach, sliding.stride)]
    if math.prod(covered) > _MOST_PIXELS_IN_A_STEP or max(sliding.padding) > _MOST_PADDING:
        raise NotImplementedError(
            f"conv2d: filters that span {reach}, with stride {sliding.stride} and padding "
            f"{sliding.padding}, are past the limit: span and stride may cover {_MOST_PIXELS_IN_A_STEP:,} "
            f"pixels, and padding {_MOST_PADDING:,}."
        )
    is_last = channels_last in (input.suggested_format, weight.suggested_format)
    order = format_order(4, channels_last if is_last else contiguous_format)
    return input.resized((input.shape[0], weight.shape[0], *sizes), order=order)


def _input_layout(
    upstream: Layout, weight: Layout, *, sliding: Sliding, shape: Ints, memory_format: MemoryFormat
) -> Layout:
    return weight.resized(shape, order=format_order(4, memory_format))


def _weight_layout(
    input: Layout, upstream: Layout, *, sliding: Sliding, shape: Ints, memory_format: MemoryFormat
) -> Layout:
    return input.resized(shape, order=format_order(4, memory_format))


def _describe(input: Layout, weight: Layout, output: Layout, sliding: Sliding) -> Convolution:
    x, w, y = (Operand(each.shape, not each.is_contiguous) for each in (input, weight, output))
    return Convolution(
        input.dtype.element, x, w, y, sliding.stride, sliding.padding, sliding.dilation, sliding.groups
    )


def _output_launch(
    input: Layout, weight: Layout, bias: Layout | None, out: Layout, *, sliding: Sliding
) -> Launch:
    launch = launches.prepare_forward(_describe(input, weight, out, sliding), bias is not None)
    return launch if bias is not None else launch.taking(Given(0), Given(1), 0, Given(2))


def _input_launch(upstream: Layout, weight: Layout, out: Layout, *, sliding: Sliding, **_: object) -> Launch:
    return launches.prepare_input_gradient(_describe(out, weight, upstream, sliding))


def _weight_launch(input: Layout, upstream: Layout, out: Layout, *, sliding: Sliding, **_: object) -> Launch:
    if not upstream.numel:
        return launch_copy(float, out).taking(0.0, Given(2))
    return launches.prepare_weight_gradient(_describe(input, out, upstream, sliding))


def _dense(x: Tensor) -> Tensor:
    """The kernels take either memory format, but no other strides."""
    layout = x._layout
    if layout.is_contiguous or layout.has_format(channels_last):
        return x
    return x.contiguous(layout.suggested_format)


def _convolve(input: Tensor, weight: Tensor, sliding: Sliding, bias: Tensor | None = None) -> Tensor:
    return apply(CONV2D, (_dense(input), _dense(weight), bias), (sliding,))


def _input_gradient(upstream: Tensor, weight: Tensor, sliding: Sliding, like: Layout) -> Tensor:
    operands = _dense(upstream), _dense(weight)
    return apply(CONV2D_INPUT_GRADIENT, operands, (sliding, like.shape, like.suggested_format))


def _weight_gradient(input: Tensor, upstream: Tensor, sliding: Sliding, like: Layout) -> Tensor:
    operands = _dense(input), _dense(upstream)
    return apply(CONV2D_WEIGHT_GRADIENT, operands, (sliding, like.shape, like.suggested_format))


CONV2D = Primitive(
    "conv2d",
    _output_layout,
    _output_launch,
    [
        lambda grad, weight, sliding, layouts: _input_gradient(grad, weight, sliding, layouts[0]),
        lambda grad, input, sliding, layouts: _weight_gradient(input, grad, sliding, layouts[1]),
        lambda grad: grad.sum((0, 2, 3)),
    ],
)
CONV2D_INPUT_GRADIENT = Primitive(
    "conv2d_input_gradient",
    _input_layout,
    _input_launch,
    [
        lambda grad, weight, sliding: _convolve(grad, weight, sliding),
        lambda grad, upstream, sliding, layouts: _weight_gradient(grad, upstream, sliding, layouts[1]),
    ],
)
CONV2D_WEIGHT_GRADIENT = Primitive(
    "conv2d_weight_gradient",
    _weight_layout,
    _weight_launch,
    [
        lambda grad, upstream, sliding, layouts: _input_gradient(upstream, grad, sliding, layouts[0]),
        lambda grad, input, sliding: _convolve(input, grad, sliding),
    ],
)


def _integer(name: str, value: int, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"conv2d: {name} takes integers, but got {value!r}.")
    if value < least:
        raise RuntimeError(f"conv2d: {name} must be at least {least}, but got {value}.")
    return operator.index(value)


def _pair(name: str, value: int | Sequence[int], least: int) -> Pair:
    values = value if isinstance(value, Sequence) else (value,)
    if len(values) not in (1, 2):
        raise RuntimeError(f"conv2d: {name} must be one integer or two, but got {value}.")
    return _integer(name, values[0], least), _integer(name, values[-1], least)


def _paddings(
    padding: str | int | Sequence[int], taps: Ints, stride: Pair, dilation: Pair
) -> tuple[Pair, Pair]:
    """Before and after. Where "same" needs an odd amount, the extra row or column comes after."""
    if not isinstance(padding, str):
        both = _pair("padding", padding, 0)
        return both, both
    if padding == "valid":
        return (0, 0), (0, 0)
    if padding != "same":
        raise RuntimeError(f'conv2d: padding must be "same", "valid" or integers, but got {padding!r}.')
    if stride != (1, 1):
        raise RuntimeError(f'conv2d: padding="same" needs a stride of 1, but got {stride}.')
    rows, columns = ((count - 1) * gap for count, gap in zip(taps, dilation))
    return (rows // 2, columns // 2), (rows - rows // 2, columns - columns // 2)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters over images, without flipping them.

    `input` is `(batch, channels, height, width)`, or one image without the batch. `weight` is
    `(filters, channels // groups, rows, columns)`. `padding` is a number of zeros on each side, "valid" for
    none, or "same" to keep the size. The result is channels-last if the input or the weight is.

    >>> gw.conv2d(gw.ones(2, 3, 8, 8), gw.ones(16, 3, 3, 3), stride=2, padding=1).shape
    gradwell.Size([2, 16, 4, 4])
    """
    for name, operand in ("input", input), ("weight", weight), ("bias", weight if bias is None else bias):
        if not isinstance(operand, Tensor):
            raise TypeError(f"conv2d: expected the {name} to be a tensor, but got {type(operand).__name__}.")
    if input.ndim not in (3, 4) or weight.ndim != 4:
        raise RuntimeError(
            "conv2d: expected an input of 3 or 4 dimensions and a weight of 4, "
            f"but got the shapes {tuple(input.shape)} and {tuple(weight.shape)}."
        )
    steps, gaps = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    paddings = _paddings(padding, weight.shape[2:], steps, gaps)
    sliding = Sliding(steps, *paddings, gaps, _integer("groups", groups, 1))
    bias = None if bias is None else bias.contiguous()
    if input.ndim == 3:
        return _convolve(input.unsqueeze(0), weight, sliding, bias).squeeze(0)
    return _convolve(input, weight, sliding, bias)
