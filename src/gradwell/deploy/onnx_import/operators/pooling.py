"""Poolings. Those that PyTorch has go to their kernels, and the rest reduce a view of their windows."""

import math
from typing import Any

from gradwell import ops
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.operators.windows import AutoPad, PerAxis, Windows
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.values import Ints
from gradwell.nn import functional as F

_MAXIMA = (F.max_pool1d, F.max_pool2d, F.max_pool3d)
_AVERAGES = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)


def _has_kernel(windows: Windows) -> bool:
    is_modest = all(side <= count // 2 for side, count in zip(windows.before, windows.taps))
    return len(windows.taps) <= 3 and windows.before == windows.after and is_modest


def _overhang(windows: Windows, x: Tensor, rounds_up: bool) -> Windows:
    """The further padding, at the ends, that holds a last window that sticks out."""
    after = []
    for size, reach, stride, first, last in zip(x.shape[2:], windows.reaches, windows.strides, *windows[3:]):
        room = size + first + last - reach
        more = int(-room % stride) if rounds_up else 0
        after.append(more if more and room + more < size + first else 0)  # none starts in the far padding
    return windows._replace(before=[0] * len(after), after=after)


def _window_axes(windows: Windows) -> tuple[int, ...]:
    return tuple(range(-len(windows.taps), 0))


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    outputs: int,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    strides: PerAxis = None,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    ceil_mode: Flag = 0,
    storage_order: Flag = 0,
) -> Tensor | tuple[Tensor, Tensor]:
    windows = Windows.of(kernel_shape, strides, dilations, pads).over(x.shape[2:], auto_pad)
    taps, steps, gaps, before, _ = windows
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    if outputs == 1 and _has_kernel(windows):
        return _MAXIMA[len(taps) - 1](x, taps, steps, before, gaps, rounds_up)
    overhang = _overhang(windows, x, rounds_up)
    least = -math.inf if x.is_floating_point() else x.dtype.element.lowest
    padded = overhang.pad(windows.pad(x, least), least)
    if outputs == 1 and len(taps) <= 3:
        return _MAXIMA[len(taps) - 1](padded, taps, steps, 0, gaps)
    values, axes, beyond = windows.view(padded), _window_axes(windows), x.numel()
    largest = values.amax(axes, keepdim=True)
    places = ops.arange(beyond).view(x.shape)
    candidates = windows.view(overhang.pad(windows.pad(places, beyond), beyond))
    winners = candidates.where((values == largest) | (values != values), beyond).amin(axes)
    if storage_order:  # the spatial axes count from the first
        columns_first = places.view(*x.shape[:2], *x.shape[:1:-1]).permute(0, 1, *range(x.ndim)[:1:-1])
        winners = columns_first.take(winners)
    return largest.reshape(winners.shape), winners


def _refuse_disputed_divisor(keywords: dict[str, Any]) -> None:
    if (
        keywords.get("ceil_mode")
        and keywords["count_include_pad"]
        and max(keywords.get("dilations", [1])) > 1
    ):
        raise NotImplementedError(
            "`dilations` can't go with both `ceil_mode` and `count_include_pad`: ONNX and ONNX Runtime "
            "divide a last window by different counts."
        )


@operator("AveragePool", check=_refuse_disputed_divisor)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    count_include_pad: Flag,
    strides: PerAxis = None,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    ceil_mode: Flag = 0,
) -> Tensor:
    windows = Windows.of(kernel_shape, strides, dilations, pads).over(x.shape[2:], auto_pad)
    taps, steps, gaps, before, _ = windows
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    if _has_kernel(windows) and max(gaps) == 1:
        return _AVERAGES[len(taps) - 1](x, taps, steps, before, rounds_up, bool(count_include_pad))
    overhang = _overhang(windows, x, rounds_up)
    sums, counts = (
        windows.view(overhang.pad(windows.pad(each, filling))).sum(_window_axes(windows))
        for each, filling in ((x, 0), (x.new_ones(x.shape[2:]), count_include_pad))
    )
    return sums / counts


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    p: int,
    kernel_shape: list[int],
    auto_pad: AutoPad,
    strides: PerAxis = None,
    dilations: PerAxis = None,
    pads: PerAxis = None,
    ceil_mode: Flag = 0,
) -> Tensor:
    windows = Windows.of(kernel_shape, strides, dilations, pads).over(x.shape[2:], auto_pad)
    overhang = _overhang(windows, x, bool(ceil_mode) and auto_pad == "NOTSET")
    return windows.view(overhang.pad(windows.pad(x))).norm(p, _window_axes(windows))


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    if x.ndim == 4:
        return F.adaptive_avg_pool2d(x, 1)
    return x.mean(tuple(range(2, x.ndim)), keepdim=True) if x.ndim > 2 else x


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(tuple(range(2, x.ndim)), keepdim=True) if x.ndim > 2 else x


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return x.norm(p, tuple(range(2, x.ndim)), keepdim=True) if x.ndim > 2 else x.abs()


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Ints | None = None,
    *,
    kernel_shape: list[int],
    strides: PerAxis = None,
    pads: PerAxis = None,
) -> Tensor:
    taps, steps, _, before, after = Windows.of(kernel_shape, strides, None, pads)
    sizes = [
        (size - 1) * step + count - first - last
        for size, step, count, first, last in zip(x.shape[2:], steps, taps, before, after, strict=True)
    ]
    return x.new_zeros(output_shape or (*x.shape[:2], *sizes)).put(indices, x)
