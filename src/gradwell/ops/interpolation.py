"""Resizing sequences, images and volumes.

One linear primitive resamples two axes. Its derivative is its adjoint, which gives every order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import Ints, as_int, channels_last, integers
from gradwell.core.tensor import Tensor
from gradwell.kernels import resampling as kernels
from gradwell.kernels.resampling import CUBIC, LANCZOS, LINEAR, NEAREST, NEAREST_EXACT
from gradwell.ops.checks import require_floats
from gradwell.ops.pooling import adaptive_avg_pool1d, adaptive_avg_pool2d
from gradwell.ops.pooling_forms import adaptive_avg_pool3d
from gradwell.ops.pooling_windows import LARGEST, Sizes
from gradwell.runtime.launch import Launch

Factors = float | Sequence[float]
# Along one axis: the size, the resized size, and the factor that was asked for, or None.
Resize = tuple[int, int, float | None]

# Each mode's filter, and the numbers of spatial dimensions that it takes.
_MODES = {
    "nearest": (NEAREST, (1, 2, 3)),
    "nearest-exact": (NEAREST_EXACT, (1, 2, 3)),
    "area": (NEAREST, (1, 2, 3)),
    "linear": (LINEAR, (1,)),
    "bilinear": (LINEAR, (2,)),
    "trilinear": (LINEAR, (3,)),
    "bicubic": (CUBIC, (2,)),
    "lanczos": (LANCZOS, (2,)),
}
_UNCHANGED: Resize = (1, 1, None)


def _layout(
    x: Layout, *, resizes: tuple[Resize, ...], method: tuple[int, bool, bool], is_adjoint: bool
) -> Layout:
    require_floats("interpolate", x)
    sizes, outputs = tuple(each[0] for each in resizes), tuple(each[1] for each in resizes)
    before, after = (outputs, sizes) if is_adjoint else (sizes, outputs)
    if x.shape[1:3] != before or not x.is_contiguous:
        raise RuntimeError(f"interpolate: expected contiguous images of {before}, but got {x}.")
    if any(size > LARGEST for size in (*before, *after)):
        raise NotImplementedError(
            f"interpolate: {before} to {after} is past the limit of {LARGEST:,} a side."
        )
    return x.resized((x.shape[0], *after, x.shape[3]))


def _axis(resize: Resize, mode: int, aligns_corners: bool, antialiases: bool) -> kernels.Axis:
    size, outputs, factor = resize
    if size == outputs and (factor is None or mode == LINEAR or antialiases):
        return kernels.Axis(size, outputs, NEAREST_EXACT, 1.0)
    if aligns_corners:
        step = (size - 1) / (outputs - 1) if outputs > 1 else 0.0
    else:
        step = size / outputs if factor is None else 1 / factor
    return kernels.Axis(size, outputs, mode, step, int(aligns_corners), int(antialiases))


def _launch(
    x: Layout, out: Layout, *, resizes: tuple[Resize, ...], method: tuple[int, bool, bool], is_adjoint: bool
) -> Launch:
    axes = tuple(_axis(each, *method) for each in resizes)
    return kernels.resample.prepare(x.buffer, out.buffer, x.shape[0], x.shape[3], axes, is_adjoint)


RESAMPLE: Primitive = Primitive(
    "resample",
    _layout,
    _launch,
    [
        lambda grad, resizes, method, is_adjoint: apply(
            RESAMPLE, (grad.contiguous(),), (resizes, method, not is_adjoint)
        )
    ],
)


def _resampled(x: Tensor, resizes: Sequence[Resize], method: tuple[int, bool, bool]) -> Tensor:
    def resample(images: Tensor, rows: Resize, columns: Resize) -> Tensor:
        return apply(RESAMPLE, (images.contiguous(),), ((rows, columns), method, False))

    rows, columns = (_UNCHANGED, *resizes)[-2:]
    if x._layout.suggested_format is channels_last:
        return resample(x.permute(0, 2, 3, 1), rows, columns).permute(0, 3, 1, 2)
    planes = x.shape[0] * x.shape[1]
    if len(resizes) < 3:
        result = resample(x.reshape(planes, rows[0], columns[0], 1), rows, columns)
    else:
        depth = resizes[0]
        slices = resample(x.reshape(planes * depth[0], rows[0], columns[0], 1), rows, columns)
        result = resample(slices.view(planes, depth[0], 1, rows[1] * columns[1]), depth, _UNCHANGED)
    return result.view((*x.shape[:2], *[each[1] for each in resizes]))


def _per_axis(argument: str, given: Any, count: int) -> Sequence[Any]:
    values = given if isinstance(given, Sequence) else [given] * count
    if len(values) != count:
        raise ValueError(f"interpolate: the input has {count} spatial dimensions, but {argument} is {given}.")
    return values


def _scaled(size: int, factor: float) -> int:
    """Halves, quarters and their like are exact, so a named size can do without floats."""
    numerator, denominator = factor.as_integer_ratio()
    return size * numerator // denominator if denominator <= 256 else as_int(size * factor)


def _resizes(sizes: Ints, size: Sizes | None, scale_factor: Factors | None, recomputes: bool) -> list[Resize]:
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor, and not both.")
    if size is not None:
        if recomputes:
            raise ValueError("interpolate: recompute_scale_factor has no meaning with an explicit size.")
        return [(old, new, None) for old, new in zip(sizes, integers(_per_axis("size", size, len(sizes))))]
    return [
        # A whole factor is the ratio of the sizes anyway, and this way a named size stays one.
        (old, old * int(factor), None)
        if factor.is_integer()
        else (old, _scaled(old, factor), None if recomputes else factor)
        for old, factor in zip(sizes, map(float, _per_axis("scale_factor", scale_factor, len(sizes))))
    ]


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the one to three dimensions after the batch and the channels, to `size` or by `scale_factor`.

    The modes are "nearest", "nearest-exact" (by the pixels' centres), "area", "linear", "bilinear",
    "trilinear", "bicubic" and "lanczos". `align_corners` matches the centres of the corner pixels, and not
    their outer edges. `antialias` widens the filter when an image shrinks. With `recompute_scale_factor`,
    pixels are placed by the ratio of the rounded sizes.

    >>> gw.nn.functional.interpolate(gw.tensor([[[0.0, 4.0]]]), 4, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    sizes = tuple(input.shape[2:])
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ValueError(f"interpolate: align_corners has no meaning in the mode {mode!r}.")
    resizes = _resizes(sizes, size, scale_factor, bool(recompute_scale_factor))
    if antialias and (mode not in ("bilinear", "bicubic", "lanczos") or len(sizes) != 2):
        raise ValueError("interpolate: antialias needs a 4D input, and 'bilinear', 'bicubic' or 'lanczos'.")
    if mode not in _MODES or len(sizes) not in _MODES[mode][1]:
        suitable = [name for name, (_, counts) in _MODES.items() if len(sizes) in counts]
        raise NotImplementedError(
            f"interpolate: the mode {mode!r} can't resize {tuple(input.shape)}. "
            + (f"These can: {suitable}." if suitable else "The input must have 3, 4 or 5 dimensions.")
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: the mode 'lanczos' needs antialias=True, and can't align corners.")
    outputs = tuple(each[1] for each in resizes)
    if mode == "area":
        return (adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)[len(sizes) - 1](input, outputs)
    if any(each < 1 for each in (*input.shape[1:], *outputs)):
        raise RuntimeError(
            f"interpolate: only the batch may be empty, but got {tuple(input.shape)} and sizes {outputs}."
        )
    method = _MODES[mode][0], bool(align_corners), bool(antialias)
    if input.dtype is dtypes.uint8 and method[0] <= NEAREST_EXACT:  # such as a mask of labels
        return _resampled(input.float(), resizes, method).to(dtypes.uint8)
    return _resampled(input, resizes, method)


def upsample(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None) -> Tensor:
    """`interpolate` in the mode "nearest"."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(
    input: Tensor, size: Sizes | None = None, scale_factor: Factors | None = None
) -> Tensor:
    """`interpolate` in the mode "bilinear", with the corners aligned."""
    return interpolate(input, size, scale_factor, "bilinear", True)
