"""What every reader does with a file's memory: puts it on a device, and makes checked views of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from gradwell.core.devices import Device, DeviceLike, meta, resolve
from gradwell.core.dtypes import DTYPES, DType
from gradwell.core.layout import Layout, strided
from gradwell.core.shapes import integers
from gradwell.core.storage import Storage
from gradwell.core.tensor import Tensor, new_tensor
from gradwell.serialization.errors import CheckpointError

MapLocation = DeviceLike | Mapping[str, DeviceLike] | Callable[[Storage, str], Storage | None] | None


class Placement:
    """Follows a `map_location`."""

    def __init__(self, map_location: MapLocation) -> None:
        is_rule = map_location is None or isinstance(map_location, Mapping) or callable(map_location)
        self.rule = map_location if is_rule else resolve(map_location)  # type: ignore[arg-type]

    def destination(self, storage: Storage, saved_on: str) -> Device:
        wanted: Any = self.rule
        if isinstance(wanted, Mapping):
            wanted = {str(key): to for key, to in wanted.items()}.get(saved_on)
        elif callable(wanted):
            wanted = getattr(wanted(storage, saved_on), "device", None)
        if wanted is not None:
            return resolve(wanted)
        try:
            return resolve(saved_on)
        except RuntimeError:
            raise CheckpointError(
                f"its tensors were on {saved_on!r}, which isn't available. Pass map_location='cpu'."
            ) from None


def dtype_named(name: str) -> DType:
    if name not in DTYPES:
        raise CheckpointError(f"it uses the dtype {name}, and Gradwell has only {', '.join(DTYPES)}.")
    return DTYPES[name]


def checked_layout(shape: Any, strides: Any, dtype: DType) -> Layout:
    """A layout on `meta`, from numbers that a file gives."""
    shape, strides = integers([shape]), integers([strides])
    if len(shape) != len(strides) or min((*shape, *strides), default=0) < 0:
        raise CheckpointError(f"it describes a tensor of shape {shape} with the strides {strides}.")
    try:
        return strided(shape, strides, dtype, meta)
    except RuntimeError as error:
        raise CheckpointError(f"it describes an impossible tensor. {error}") from None


def checked_view(memory: Tensor, layout: Layout, offset: Any, name: str) -> Tensor:
    """A view of dense memory. The offset is in the layout's elements."""
    (offset,), itemsize = integers([[offset]]), layout.dtype.itemsize
    if offset < 0 or (layout.span and (offset + layout.span) * itemsize > memory.nbytes):
        raise CheckpointError(f"it describes a tensor that doesn't lie within the entry {name!r}.")
    address = memory._address + min(offset * itemsize, memory.nbytes)
    layout = strided(layout.shape, layout.strides, layout.dtype, memory.device)
    return new_tensor(layout, memory._storage, address, memory._counter)
