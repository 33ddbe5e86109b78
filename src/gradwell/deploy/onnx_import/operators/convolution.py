"""Convolutions, plain and transposed."""

import math
from collections.abc import Callable
from typing import Any

from gradwell import ops
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.operators.shapes import along
from gradwell.deploy.onnx_import.operators.windows import AutoPad, PerAxis, Windows
from gradwell.deploy.onnx_import.registry import operator
from gradwell.deploy.onnx_import.values import Ints
from gradwell.ops.convolution import Sliding, convolve

_PLAIN = (ops.conv1d, ops.conv2d, ops.conv3d)
_TRANSPOSED = (ops.conv_transpose1d, ops.conv_transpose2d, ops.conv_transpose3d)


def _form(forms: tuple[Callable[..., Tensor], ...], weight: Tensor, taps: PerAxis) -> Callable[..., Tensor]:
    if not 3 <= weight.ndim <= 5:
        raise NotImplementedError(f"A convolution has one to three axes, and this has {weight.ndim - 2}.")
    if taps and taps != list(weight.shape[2:]):
        raise ValueError(f"The kernel's shape is given as {taps}, but the weight's is {tuple(weight.shape)}.")
    return forms[weight.ndim - 3]


@operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    auto_pad: AutoPad,
    kernel_shape: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
    pads: PerAxis = None,
) -> Tensor:
    form = _form(_PLAIN, weight, kernel_shape)
    windows = Windows.of(weight.shape[2:], strides, dilations, pads).over(x.shape[2:], auto_pad)
    _, steps, gaps, before, after = windows
    if before == after:
        return form(x, weight, bias, steps, before, gaps, group)
    if x.ndim == 4 and group > 0:
        pairs: list[Any] = [tuple(each) for each in (steps, before, after, gaps)]
        return convolve(
            x, weight, Sliding._make([*pairs, group]), bias if bias is None else bias.contiguous()
        )
    return form(windows.pad(x), weight, bias, steps, 0, gaps, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    auto_pad: AutoPad,
    kernel_shape: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    output_padding: PerAxis = None,
    output_shape: PerAxis = None,
) -> Tensor:
    form, sizes = _form(_TRANSPOSED, weight, kernel_shape), x.shape[2:]
    windows = Windows.of(weight.shape[2:], strides, dilations, None if auto_pad == "VALID" else pads)
    steps, gaps, extra = windows.strides, windows.dilations, output_padding or [0] * len(sizes)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(sizes) :] if output_shape else [n * step for n, step in zip(sizes, steps)]
        totals = [
            int((size - 1) * step + reach + more - goal)
            for size, step, reach, more, goal in zip(
                sizes, steps, windows.reaches, extra, wanted, strict=True
            )
        ]
        # A result that is larger than the filters reach grows at its end.
        extra = [more - min(total, 0) for more, total in zip(extra, totals)]
        windows = windows.padded_by([max(total, 0) for total in totals], auto_pad == "SAME_UPPER")
    given_back = [first - last + more for first, last, more in zip(windows.before, windows.after, extra)]
    if all(0 <= more < step for more, step in zip(given_back, steps)):
        return form(x, weight, bias, steps, windows.before, given_back, group, gaps)
    cuts = windows._replace(
        before=[-each for each in windows.before], after=[more - n for more, n in zip(extra, windows.after)]
    )
    result = cuts.pad(form(x, weight, None, steps, 0, 0, group, gaps))
    return result if bias is None else result + along(bias, 1, x.ndim)


@operator("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    strides: PerAxis = None,
    dilations: PerAxis = None,
    pads: PerAxis = None,
) -> Tensor:
    windows, pixels = Windows.of(block_shape, strides, dilations, pads), math.prod(image_shape)
    places = windows.view(windows.pad(ops.arange(pixels).view(image_shape), pixels))  # padding has one more
    places = places.reshape(x.shape[2], math.prod(block_shape)).t().flatten()
    parts = x.reshape(x.shape[0], x.shape[1] // math.prod(block_shape), len(places))
    sums = x.new_zeros((*parts.shape[:2], pixels + 1)).index_add(2, places, parts)
    return sums[..., :pixels].unflatten(2, image_shape)
