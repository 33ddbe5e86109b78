"""Pooling and resizing, by the format's own operators where those mean exactly the same."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gradwell.core.dispatch import apply
from gradwell.deploy.portable.formulas import maximum, minimum
from gradwell.deploy.portable.indexing import gather
from gradwell.deploy.portable.numbers import count_up, real_dtype, scalar
from gradwell.deploy.portable.rearranging import CHANNELS_FIRST, CHANNELS_LAST, reshape, transpose
from gradwell.deploy.portable.reductions import extreme, reduce
from gradwell.deploy.portable.sizes import is_fixed, quotient, same, same_shape
from gradwell.deploy.portable.values import FLOAT32, Call, Rule, Value, Window
from gradwell.kernels.pooling import Axis, Divisor
from gradwell.kernels.resampling import CUBIC, LINEAR, NEAREST, NEAREST_EXACT
from gradwell.ops.creation import as_tensor
from gradwell.ops.interpolation import RESAMPLE, Resize
from gradwell.ops.pooling import AVERAGE_POOL, MAX_POOL

Method = tuple[int, bool, bool]  # the filter, whether it aligns corners, and whether it antialiases

_LONGEST_SIDE = 4096  # that is tried when the side is a named size


def _window(axis: Axis) -> Window | None:
    """Rounding the number of windows up becomes more padding at the end."""
    if not axis.kernel:
        taps = quotient(axis.size, axis.outputs)
        return Window(taps, taps, 1, 0, 0) if taps is not None and is_fixed(taps) else None
    if not is_fixed(*axis[2:]):
        return None
    reach = (axis.kernel - 1) * axis.dilation + 1
    for after in (axis.padding, *range(axis.padding + axis.stride)):
        if same((axis.size + axis.padding + after - reach) // axis.stride + 1, axis.outputs):
            return Window(axis.kernel, axis.stride, axis.dilation, axis.padding, after)
    return None


def _is_global(axes: tuple[Axis, ...]) -> bool:
    return all(same(axis.kernel, 0) and same(axis.outputs, 1) for axis in axes)


def _pooled(call: Call, x: Value, axes: tuple[Axis, ...], kind: str) -> Value | None:
    windows: Any = tuple(map(_window, axes))
    if any(each is None for each in windows):
        return None
    images = reshape(x, (math.prod(x.shape[:-3]), *(1, *x.shape)[-3:]))
    result = call.builder.format.pool(images, windows, kind)
    return result and reshape(result, call.shape)


def pooled_shape(x: Value, windows: tuple[Window, ...]) -> tuple[Any, ...]:
    sizes = [
        (size + each.before + each.after - (each.taps - 1) * each.dilation - 1) // each.stride + 1
        for size, each in zip(x.shape[2:], windows)
    ]
    return (*x.shape[:2], *sizes)


def _max_pool(call: Call, x: Value, *, axes: tuple[Axis, ...], **_: Any) -> Value | None:
    if _is_global(axes):
        return extreme("amax", x, (x.ndim - 2, x.ndim - 1), True)
    return _pooled(call, x, axes, "max")


def _average_pool(
    call: Call, x: Value, *, axes: tuple[Axis, ...], divisor: Divisor, **_: Any
) -> Value | None:
    if _is_global(axes):
        return reduce("mean", x, (x.ndim - 2, x.ndim - 1), True)
    windows: Any = tuple(map(_window, axes))
    if any(each is None for each in windows):
        return None
    if not divisor.override:
        if not divisor.counts_padding and (result := _pooled(call, x, axes, "mean")) is not None:
            return result
        if divisor.counts_padding and all(each.after <= each.before for each in windows):
            return _pooled(call, x, axes, "padded_mean")
    if (result := _pooled(call, x, axes, "padded_mean")) is None:
        return None
    if not is_fixed(*x.shape[-2:]):
        taps = windows[0].taps * windows[1].taps
        if divisor.override:
            return result * (taps / divisor.override)
        rows, columns = (_covered(x, *each, bool(divisor.counts_padding)) for each in zip(axes, windows))
        return result * taps / (reshape(rows, (*rows.shape, 1)) * columns)
    heights, widths = [
        [divisor.factor(axis, output, is_first) for output in range(axis.outputs)]
        for axis, is_first in zip(axes, (True, False))
    ]
    return result * call.builder.constant(
        windows[0].taps * windows[1].taps / np.outer(heights, widths), x.dtype
    )


def _covered(x: Value, axis: Axis, window: Window, with_padding: bool) -> Value:
    """`Axis.covered` for each output, along a named size."""
    starts = count_up(x.builder, axis.outputs, x.dtype) * window.stride
    end = scalar(x.builder, axis.size + window.before * (1 + with_padding), x.dtype)
    return minimum(starts + window.taps, end) - (starts if with_padding else maximum(starts, window.before))


def _resample(
    call: Call, x: Value, *, resizes: tuple[Resize, ...], method: Method, is_adjoint: bool
) -> Value | None:
    """The primitive takes channels-last images, and sees channels-first ones as a batch of planes."""
    if is_adjoint:
        return None
    sources = [call.builder.sizes.plain(call.node.operands[0].buffer.layout.shape)]
    sources += [x.inputs[0].shape] if x.op == "reshape" else []
    planes = next((n for n in sources if len(n) == 4 and same_shape((n[0] * n[1], *n[2:], 1), x.shape)), None)
    images = reshape(x, planes) if planes else transpose(x, CHANNELS_FIRST)
    mode, result = _common_mode(resizes, method), None
    if mode is not None:
        result = call.builder.format.resize(images, call.shape[1:3], mode, method[1])
    if result is None:
        result = images
        for axis, resize in enumerate(resizes, 2):
            result = _resampled_along(result, axis, resize, method)
    return reshape(result, call.shape) if planes else transpose(result, CHANNELS_LAST)


def _common_mode(resizes: tuple[Resize, ...], method: Method) -> str | None:
    """The mode of the formats' operators that does the same."""
    if method[2] or any(factor is not None for _, _, factor in resizes):
        return None
    if method[0] > NEAREST_EXACT:
        return {LINEAR: "linear", CUBIC: "cubic"}.get(method[0])
    for size, outputs, _ in resizes:  # rounding decides which pixel is nearest, unless each is just repeated
        if (copies := quotient(outputs, size)) is None or not is_fixed(copies):
            return None
        output = np.arange(outputs if is_fixed(outputs) else copies * _LONGEST_SIDE)
        places = (output + 0.5 * (method[0] == NEAREST_EXACT)).astype(FLOAT32) * np.float32(1 / copies)
        if (places.astype(int) != output // copies).any():
            return None
    return "nearest"


def _resampled_along(x: Value, axis: int, resize: Resize, method: Method) -> Value:
    builder, (size, outputs, factor) = x.builder, resize
    if same(size, outputs) and factor is None:
        return x
    if not is_fixed(size, outputs):
        if method[0] > NEAREST_EXACT:
            raise builder.refusal(" of a named size with these arguments. Give that dimension a fixed size")
        step = scalar(builder, size / outputs if factor is None else 1 / factor, real_dtype(builder))
        places = (count_up(builder, outputs, x.dtype) + 0.5 * (method[0] != NEAREST)) * step.cast(x.dtype)
        index = places.cast(FLOAT32).cast(builder.format.size_dtype)
        return gather(x, minimum(index, scalar(builder, size - 1, index.dtype)), axis)
    # The kernel itself says how much of each pixel goes into each output.
    units = as_tensor(np.eye(size, dtype=x.dtype).reshape(1, size, 1, size))
    shares = apply(RESAMPLE, (units,), ((resize, (1, 1, None)), method, False)).numpy()[0, :, 0]
    taps = np.argsort(shares == 0, axis=1, kind="stable")[:, : np.count_nonzero(shares, axis=1).max()]
    taps, weights = taps.T, np.take_along_axis(shares, taps, 1).T
    terms = [
        gather(x, builder.constant(np.where(weight == 0, taps[0], tap), builder.format.size_dtype), axis)
        * (1 if (weight == 1).all() else builder.constant(weight.reshape(-1, *[1] * (3 - axis))))
        for tap, weight in zip(taps, weights)
    ]
    return sum(terms[1:], terms[0])


RULES: dict[Any, Rule] = {MAX_POOL: _max_pool, AVERAGE_POOL: _average_pool, RESAMPLE: _resample}
