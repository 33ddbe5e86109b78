"""Convolutions of one to three dimensions, plain and transposed, all on the two-dimensional primitives.

A sequence is an image of one row. A volume is a batch of slices, with the filters' depth among the channels.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from gradwell.core.shapes import Ints
from gradwell.core.tensor import Tensor
from gradwell.ops.convolution import Sliding, check_channels, convolve, convolve_transposed
from gradwell.ops.joining import stack
from gradwell.ops.padding import pad
from gradwell.ops.patches import window_positions
from gradwell.ops.picking import Picks, put_

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]

Sizes = int | Sequence[int]


def _integer(name: str, argument: str, value: int, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name}: {argument} takes integers, but got {value!r}.")
    if value < least:
        raise RuntimeError(f"{name}: {argument} must be at least {least}, but got {value}.")
    return operator.index(value)


def _per_axis(name: str, argument: str, value: Sizes, count: int, least: int) -> Ints:
    values = value if isinstance(value, Sequence) else (value,)
    if len(values) not in (1, count):
        raise RuntimeError(f"{name}: {argument} must be one integer, or {count}, but got {value}.")
    return tuple([_integer(name, argument, each, least) for each in values]) * (count // len(values))


def _paddings(name: str, padding: str | Sizes, taps: Ints, steps: Ints, gaps: Ints) -> tuple[Ints, Ints]:
    """Before and after. Where "same" needs an odd amount, the extra row or column comes after."""
    if not isinstance(padding, str) or padding == "valid":
        both = _per_axis(name, "padding", 0 if isinstance(padding, str) else padding, len(taps), 0)
        return both, both
    if padding != "same":
        raise RuntimeError(f'{name}: padding must be "same", "valid" or integers, but got {padding!r}.')
    if max(steps) != 1:
        raise RuntimeError(f'{name}: padding="same" needs a stride of 1, but got {steps}.')
    totals = [(count - 1) * gap for count, gap in zip(taps, gaps)]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


def _batched(name: str, count: int, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    for role, operand in ("input", input), ("weight", weight), ("bias", weight if bias is None else bias):
        if not isinstance(operand, Tensor):
            raise TypeError(f"{name}: expected the {role} to be a tensor, but got {type(operand).__name__}.")
    if input.ndim - count not in (1, 2) or weight.ndim != count + 2:
        raise RuntimeError(
            f"{name}: expected an input of {count + 1} or {count + 2} dimensions and a weight of "
            f"{count + 2}, but got the shapes {tuple(input.shape)} and {tuple(weight.shape)}."
        )
    return input if input.ndim == weight.ndim else input.unsqueeze(0)


def _pair(values: Ints, missing: int) -> tuple[int, int]:
    return values[-2] if len(values) > 1 else missing, values[-1]


def _planar(steps: Ints, before: Ints, after: Ints, gaps: Ints, groups: int) -> Sliding:
    """The sliding along the last two axes, of which a sequence lacks the first."""
    return Sliding(_pair(steps, 1), _pair(before, 0), _pair(after, 0), _pair(gaps, 1), groups)


def _as_row(x: Tensor) -> Tensor:
    """Contiguous, since a transposed sequence would pass for a channels-last image."""
    return x.contiguous().unsqueeze(2)


def _convolution(
    name: str,
    count: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: str | Sizes,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    x, taps = _batched(name, count, input, weight, bias), weight._layout.shape[2:]
    steps, gaps = _per_axis(name, "stride", stride, count, 1), _per_axis(name, "dilation", dilation, count, 1)
    before, after = _paddings(name, padding, taps, steps, gaps)
    sliding = _planar(steps, before, after, gaps, _integer(name, "groups", groups, 1))
    bias = None if bias is None else bias.contiguous()
    if count == 2:
        result = convolve(x, weight, sliding, bias)
        return result if x is input else result.squeeze(0)
    check_channels(name, x._layout, weight._layout, None if bias is None else bias._layout, sliding.groups)
    padded = tuple(map(sum, zip(x.shape[2:], before, after)))
    reach = tuple((size - 1) * gap + 1 for size, gap in zip(taps, gaps))
    if any(map(operator.lt, padded, reach)):
        raise RuntimeError(
            f"{name}: the filters span {reach}, which is more than the padded input's {padded}."
        )
    if count == 1:
        result = convolve(_as_row(x), _as_row(weight), sliding, bias).squeeze(2)
    else:
        slices = (pad(x, (0, 0, 0, 0, before[0], after[0])) if after[0] else x).transpose(1, 2)
        starts = padded[0] - reach[0] + 1
        met = stack([slices[:, tap : tap + starts : steps[0]] for tap in range(0, reach[0], gaps[0])], 3)
        images = convolve(met.flatten(2, 3).flatten(0, 1), weight.flatten(1, 2), sliding, bias)
        result = images.unflatten(0, met.shape[:2]).transpose(1, 2).contiguous()
    return result if x is input else result.squeeze(0)


def _transposed(
    name: str,
    count: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    x, taps = _batched(name, count, input, weight, bias), weight._layout.shape[2:]
    steps, gaps = _per_axis(name, "stride", stride, count, 1), _per_axis(name, "dilation", dilation, count, 1)
    before = _per_axis(name, "padding", padding, count, 0)
    extra = _per_axis(name, "output_padding", output_padding, count, 0)
    groups = _integer(name, "groups", groups, 1)
    check_channels(name, x._layout, weight._layout, None if bias is None else bias._layout, groups, True)
    if any(more >= max(step, gap) for more, step, gap in zip(extra, steps, gaps)):
        raise RuntimeError(
            f"{name}: output_padding {extra} must be smaller than either stride {steps} or dilation {gaps}."
        )
    after = tuple(map(operator.sub, before, extra))
    whole = [
        (size - 1) * step + (k - 1) * gap + 1 for size, step, k, gap in zip(x.shape[2:], steps, taps, gaps)
    ]
    sizes = tuple(size - first - last for size, first, last in zip(whole, before, after))
    if any(size < 1 for size in sizes):
        raise RuntimeError(
            f"{name}: with padding {before}, {tuple(x.shape)} would shrink to the sizes {sizes}."
        )
    sliding, batch, filters = (
        _planar(steps, before, after, gaps, groups),
        x.shape[0],
        weight.shape[1] * groups,
    )
    if count == 1:
        result = convolve_transposed(
            _as_row(x), _as_row(weight), sliding, (batch, filters, 1, *sizes)
        ).squeeze(2)
    elif count == 2:
        result = convolve_transposed(x, weight, sliding, (batch, filters, *sizes))
    else:
        depth = x.shape[2]
        shape = (batch * depth, filters * taps[0], *sizes[1:])
        images = convolve_transposed(x.transpose(1, 2).flatten(0, 1), weight.flatten(1, 2), sliding, shape)
        parts = images.reshape(batch, depth, filters, taps[0], *sizes[1:]).permute(0, 2, 3, 1, 4, 5)
        volume = x.new_zeros((batch, filters, whole[0] + extra[0], *sizes[1:]))
        places = window_positions(depth, taps[0], steps[0], gaps[0], x.device)
        put_(volume, places, parts, Picks(name, (2,), 2), accumulates=True)
        result = volume.narrow(2, before[0], sizes[0]).contiguous()
    if bias is not None:
        result = result + bias.view(filters, *[1] * count)
    return result if x is input else result.squeeze(0)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: str | Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters over images, without flipping them.

    `input` is `(batch, channels, height, width)`, or one image without the batch. `weight` is
    `(filters, channels // groups, rows, columns)`. `padding` is a number of zeros on each side, "valid" for
    none, or "same" to keep the size. The result is channels-last if the input or the weight is.

    >>> gw.conv2d(gw.ones(2, 3, 8, 8), gw.ones(16, 3, 3, 3), stride=2, padding=1).shape
    gradwell.Size([2, 16, 4, 4])
    """
    return _convolution("conv2d", 2, input, weight, bias, stride, padding, dilation, groups)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: str | Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Like `conv2d`, along the last dimension of `(N, C, L)` or `(C, L)`."""
    return _convolution("conv1d", 1, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: str | Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Like `conv2d`, over volumes `(N, C, D, H, W)` or `(C, D, H, W)`."""
    return _convolution("conv3d", 3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The gradient of `conv2d` for its input: each pixel adds a copy of the filters to a larger image.

    `weight` is `(channels, filters // groups, rows, columns)`. `padding` is cut from each side of the result,
    and `output_padding` is given back below and to the right.

    >>> gw.conv_transpose2d(gw.ones(2, 16, 4, 4), gw.ones(16, 3, 4, 4), stride=2, padding=1).shape
    gradwell.Size([2, 3, 8, 8])
    """
    return _transposed(
        "conv_transpose2d", 2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Like `conv_transpose2d`, along the last dimension of `(N, C, L)` or `(C, L)`."""
    return _transposed(
        "conv_transpose1d", 1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """Like `conv_transpose2d`, over volumes `(N, C, D, H, W)` or `(C, D, H, W)`."""
    return _transposed(
        "conv_transpose3d", 3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )
