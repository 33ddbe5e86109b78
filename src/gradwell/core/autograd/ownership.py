"""Tells when a gradient is the engine's alone, so that it can be added into or given away without a copy."""

import sys
from typing import Any

from gradwell.core.devices import meta
from gradwell.core.dtypes import float32
from gradwell.core.layout import dense
from gradwell.core.tensor import Tensor, allocate, new_tensor


def _references(holder: list[Any], index: int) -> tuple[int, ...]:
    tensor = holder[index]
    counts = sys.getrefcount(tensor), sys.getrefcount(tensor._storage)
    return counts if tensor._base is None else (*counts, sys.getrefcount(tensor._base))


def _lone_tensor(is_view: bool) -> Tensor:
    base = allocate(dense((), float32, meta))
    tensor = new_tensor(base._layout, base._storage, base._address, base._counter)
    tensor._base = base if is_view else None
    return tensor


# Measured rather than written down, since versions of Python count their own references differently.
_UNSHARED = {_references([_lone_tensor(is_view)], 0) for is_view in (False, True)}


def is_unshared(holder: list[Any], index: int) -> bool:
    """Whether nothing but `holder[index]` can see that tensor's memory."""
    if _references(holder, index) not in _UNSHARED:
        return False
    tensor = holder[index]
    base = tensor if tensor._base is None else tensor._base
    counts_its_writes = tensor._counter is base._counter is tensor._storage
    return counts_its_writes and tensor._storage.is_private and tensor._layout.is_dense
