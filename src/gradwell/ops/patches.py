"""Cutting images into sliding patches, and adding such patches back together."""

from __future__ import annotations

from gradwell.core.devices import Device
from gradwell.core.shapes import Ints
from gradwell.core.tensor import Tensor
from gradwell.ops.padding import pad
from gradwell.ops.pooling_windows import Sizes, per_axis
from gradwell.ops.ranges import arange


def window_positions(windows: int, taps: int, step: int, gap: int, device: Device) -> Tensor:
    """Where each tap falls in each window along an axis, as `(taps, windows)`."""
    return arange(0, taps * gap, gap, device=device)[:, None] + arange(0, windows * step, step, device=device)


def _patch_positions(
    name: str, sizes: Ints, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes, device: Device
) -> tuple[Tensor, Ints]:
    """Positions in the padded plane, as `(taps, patches)`, and the padding of each axis."""
    sides, along = per_axis(name, "padding", padding, 2, 0), []
    for size, side, taps, step, gap in zip(
        sizes,
        sides,
        per_axis(name, "kernel_size", kernel_size, 2, 1),
        per_axis(name, "stride", stride, 2, 1),
        per_axis(name, "dilation", dilation, 2, 1),
    ):
        windows = (size + 2 * side - (taps - 1) * gap - 1) // step + 1
        if windows < 1:
            raise RuntimeError(
                f"{name}: a patch of {kernel_size} with dilation {dilation} doesn't fit in {tuple(sizes)} "
                f"with padding {padding}."
            )
        along.append(window_positions(windows, taps, step, gap, device))
    positions = along[0][:, None, :, None] * (sizes[1] + 2 * sides[1]) + along[1][:, None, :]
    return positions.flatten(2).flatten(0, 1), sides


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The patches of `(N, C, H, W)` or `(C, H, W)`, a column each: `(N, C * rows * columns, patches)`.

    >>> gw.nn.functional.unfold(gw.ones(1, 3, 4, 4), 2, stride=2).shape
    gradwell.Size([1, 12, 4])
    """
    if input.ndim not in (3, 4) or 0 in input.shape[-3:]:
        raise RuntimeError(
            f"unfold: expected a 3D or 4D input, empty only in its batch, but got {tuple(input.shape)}."
        )
    positions, (rows, columns) = _patch_positions(
        "unfold", input.shape[-2:], kernel_size, dilation, padding, stride, input.device
    )
    padded = pad(input, (columns, columns, rows, rows)) if rows or columns else input
    picked = padded.flatten(-2).index_select(-1, positions.flatten())
    return picked.unflatten(-1, positions.shape).flatten(-3, -2)


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Images of `output_size` from columns such as `unfold` gives. Where patches overlap, they are summed."""
    if input.ndim not in (2, 3) or 0 in input.shape[-2:]:
        raise RuntimeError(
            f"fold: expected a 2D or 3D input, empty only in its batch, but got {tuple(input.shape)}."
        )
    height, width = per_axis("fold", "output_size", output_size, 2, 0)
    positions, (rows, columns) = _patch_positions(
        "fold", (height, width), kernel_size, dilation, padding, stride, input.device
    )
    taps, patches = positions.shape
    if input.shape[-2] % taps or input.shape[-1] != patches:
        raise RuntimeError(
            f"fold: these settings give {patches} patches of {taps} pixels, so the input must end in "
            f"(channels * {taps}, {patches}), but it is {tuple(input.shape)}."
        )
    leading, padded = (*input.shape[:-2], input.shape[-2] // taps), (height + 2 * rows, width + 2 * columns)
    planes = input.new_zeros((*leading, padded[0] * padded[1]))
    planes.index_add_(-1, positions.flatten(), input.reshape(*leading, taps * patches))
    return planes.unflatten(-1, padded).narrow(-2, rows, height).narrow(-1, columns, width).contiguous()
