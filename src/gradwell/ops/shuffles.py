"""Moving values between the channels of an image and its pixels, or among its channels."""

from __future__ import annotations

from gradwell.core.shapes import Ints, contiguous_format
from gradwell.core.tensor import Tensor

__all__ = ["channel_shuffle", "pixel_shuffle", "pixel_unshuffle"]


def _check(name: str, input: Tensor, factor: int) -> None:
    if input.ndim < 3:
        raise RuntimeError(f"{name}: expected at least 3 dimensions, but got {tuple(input.shape)}.")
    if factor < 1:
        raise RuntimeError(f"{name}: expected a positive factor, but got {factor}.")


def _copied(moved: Tensor, shape: Ints, like: Tensor) -> Tensor:
    """Never a view, and in the input's memory format."""
    return moved.clone(memory_format=contiguous_format).view(shape).contiguous(like._layout.suggested_format)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spread channels over squares of pixels: `(..., C * r * r, H, W)` becomes `(..., C, H * r, W * r)`."""
    factor = upscale_factor
    _check("pixel_shuffle", input, factor)
    *batch, channels, height, width = input.shape
    if channels % factor**2:
        raise RuntimeError(f"pixel_shuffle: {channels} channels aren't divisible by {factor} squared.")
    channels //= factor**2
    moved = input.unflatten(-3, (channels, factor, factor)).movedim((-4, -3), (-3, -1))
    return _copied(moved, (*batch, channels, height * factor, width * factor), input)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    factor = downscale_factor
    _check("pixel_unshuffle", input, factor)
    *batch, channels, height, width = input.shape
    if height % factor or width % factor:
        raise RuntimeError(f"pixel_unshuffle: the size {(height, width)} isn't divisible by {factor}.")
    height, width = height // factor, width // factor
    moved = input.unflatten(-1, (width, factor)).unflatten(-3, (height, factor)).movedim((-3, -1), (-4, -3))
    return _copied(moved, (*batch, channels * factor**2, height, width), input)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Interleave `groups` equal runs of the channels of `(N, C, ...)`, as ShuffleNet does."""
    _check("channel_shuffle", input, groups)
    channels = input.shape[1]
    if channels % groups:
        raise RuntimeError(f"channel_shuffle: {channels} channels don't divide into {groups} groups.")
    return _copied(input.unflatten(1, (groups, channels // groups)).transpose(1, 2), input.shape, input)
