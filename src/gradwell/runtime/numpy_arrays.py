"""What a kernel needs to know about a NumPy array before it touches the memory."""

from collections.abc import Sequence

import numpy as np

from gradwell.compiler.types import SCALAR_TYPES, Type


def element_type(array: np.ndarray) -> Type:
    if array.dtype.name not in SCALAR_TYPES or not array.dtype.isnative:
        raise TypeError(
            f"A kernel can't take an array of {array.dtype}: it takes {', '.join(SCALAR_TYPES)}, in this "
            "machine's byte order. Convert it with `astype`."
        )
    return SCALAR_TYPES[array.dtype.name]


def element_strides(array: np.ndarray) -> tuple[int, ...]:
    if not array.flags.aligned:
        raise ValueError("A kernel can't take an array whose elements aren't aligned. Pass a copy of it.")
    return tuple(stride // array.itemsize for stride in array.strides)


def why_unwritable(array: np.ndarray, others: Sequence[np.ndarray]) -> str:
    """What completes "this array ...", or nothing if a kernel that also takes `others` may write to it."""
    if not array.flags.writeable:
        return "is read-only"
    if _may_overlap_itself(array):
        return "has elements that share memory"
    return "overlaps another argument" if any(np.shares_memory(array, other) for other in others) else ""


def _may_overlap_itself(array: np.ndarray) -> bool:
    extent = 1
    for stride, size in sorted(zip(map(abs, array.strides), array.shape)):
        if size > 1 and stride < extent:
            return array.size > 0
        extent += stride * (size - 1)
    return False
