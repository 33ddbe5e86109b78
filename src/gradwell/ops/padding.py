"""Padding, with a value or from the edges."""

from __future__ import annotations

from collections.abc import Sequence

from gradwell.core.dtypes import Scalar
from gradwell.core.shapes import integers
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import full
from gradwell.ops.joining import cat

__all__ = ["constant_pad_nd"]


def _sides(input: Tensor, pad: Sequence[int]) -> dict[int, tuple[int, int]]:
    widths = integers((pad,))
    if len(widths) % 2 or len(widths) > 2 * input.ndim:
        raise RuntimeError(
            f"pad: {list(widths)} must be pairs, at most one for each of {input.ndim} dimensions."
        )
    return dict(zip(reversed(range(input.ndim)), zip(widths[::2], widths[1::2])))


def _cropped(input: Tensor, dim: int, before: int, after: int) -> Tensor:
    """Without what negative padding takes away."""
    if before >= 0 and after >= 0:
        return input
    return input.narrow(dim, max(-before, 0), input.size(dim) + min(before, 0) + min(after, 0))


def _pad_with_value(input: Tensor, sides: dict[int, tuple[int, int]], value: Scalar) -> Tensor:
    shape, inside = list(input.shape), [slice(None)] * input.ndim
    memory_format = input._layout.suggested_format
    for dim, (before, after) in sides.items():
        if shape[dim] + min(before, 0) + min(after, 0) < 0:
            raise RuntimeError(f"pad: {(before, after)} takes more than the {shape[dim]} of dimension {dim}.")
        input = _cropped(input, dim, before, after)
        shape[dim] += before + after
        inside[dim] = slice(max(before, 0), shape[dim] - max(after, 0))
    if all(max(each) <= 0 for each in sides.values()):
        return input.clone()
    result = full(shape, value, dtype=input.dtype, device=input.device, memory_format=memory_format)
    result[tuple(inside)] = input
    return result


def _pad_from_edges(input: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    size = input.size(dim)
    if mode == "circular":
        input = _cropped(input, dim, before, after)
    most = {"reflect": size - 1, "circular": input.size(dim), "replicate": max(before, after)}[mode]
    if not size or max(before, after) > most or size + before + after < (mode != "circular"):
        raise RuntimeError(
            f"pad: dimension {dim} of size {size} can't take {(before, after)} in mode {mode!r}."
        )
    left, right = max(before, 0), max(after, 0)
    if mode == "circular":
        return cat([input.narrow(dim, most - left, left), input, input.narrow(dim, 0, right)], dim)
    if mode == "reflect":
        ends = [input.narrow(dim, 1, left).flip(dim), input.narrow(dim, size - 1 - right, right).flip(dim)]
    else:
        ends = [
            input.narrow(dim, edge, 1).expand(*input.shape[:dim], width, *input.shape[dim + 1 :])
            for edge, width in ((0, left), (size - 1, right))
        ]
    whole = cat([ends[0], input, ends[1]], dim)
    return whole if min(before, after) >= 0 else _cropped(whole, dim, before, after).contiguous()


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Scalar | None = None) -> Tensor:
    """A tensor grown at both ends of its last dimensions, or cut where a number is negative.

    `pad` is (before, after) for the last dimension, then for the one before it, and so on. The mode is
    "constant" (`value`, or 0), "reflect", "replicate" or "circular". The last three pad all dimensions but
    the first one or two.
    """
    sides = _sides(input, pad)
    if mode == "constant":
        return _pad_with_value(input, sides, 0 if value is None else value)
    if value:
        raise RuntimeError(f"pad: the mode {mode!r} takes no value, and got {value}.")
    if mode not in ("reflect", "replicate", "circular") or not sides or input.ndim - len(sides) not in (1, 2):
        raise NotImplementedError(
            f"pad: the mode {mode!r} can't pad {len(sides)} of {input.ndim} dimensions. 'reflect', "
            "'replicate' and 'circular' pad all but the first one or two."
        )
    for dim, (before, after) in sides.items():
        input = _pad_from_edges(input, dim, before, after, mode)
    return input


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Scalar = 0) -> Tensor:
    """`nn.functional.pad` in its constant mode."""
    return _pad_with_value(input, _sides(input, pad), value)
