"""Giving a tensor another shape or other memory in place, outside autograd."""

from __future__ import annotations

from collections.abc import Sequence

from gradwell.core.modes import modes
from gradwell.core.shapes import (
    MemoryFormat,
    contiguous_format,
    either,
    format_order,
    integers,
    preserve_format,
)
from gradwell.core.storage import Storage
from gradwell.core.tensor import Tensor, new_tensor
from gradwell.ops.attach import method
from gradwell.ops.views import Shape

__all__ = ["resize_as_"]


@method
def resize_(
    input: Tensor, *sizes: Shape, size: Sequence[int] | None = None, memory_format: MemoryFormat | None = None
) -> Tensor:
    """Take a dense shape over the same memory. If that is too small, this tensor moves to a larger copy."""
    shape = integers(either(sizes, size))
    if shape == input.shape and memory_format is None:
        return input
    if input.requires_grad:
        raise RuntimeError("cannot resize variables that require grad")
    layout = input._layout.resized(shape, order=format_order(len(shape), memory_format or contiguous_format))
    memory, room = input.detach(), input._storage.nbytes() // input.itemsize - input.storage_offset()
    if layout.span > room:
        old, memory = memory.as_strided((max(room, 0),), (1,)), input.new_empty(layout.span)
        memory[: old.shape[0]] = old
    input.data = memory.as_strided(shape, layout.strides)
    return input


@method
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """`resize_` to the shape of another tensor."""
    if memory_format is preserve_format:
        memory_format = the_template._layout.suggested_format
    return resize_(input, the_template.shape, memory_format=memory_format)


@method
def set_(
    input: Tensor,
    source: Tensor | Storage | None = None,
    storage_offset: int = 0,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Share the memory of a tensor or a storage, in its shape or in the one given. Alone, become empty."""
    if modes.grad_enabled and (input.requires_grad or getattr(source, "requires_grad", False)):
        raise RuntimeError("set_ can't be differentiated. Call it under gw.no_grad().")
    if isinstance(source, Storage):
        layout = input._layout.resized((source.nbytes() // input.itemsize,))
        if source.device is not input.device:
            raise RuntimeError(f"set_: the storage is on {source.device}, and the tensor on {input.device}.")
        source = new_tensor(layout, source, source.address, source)
    data = input.new_empty(0) if source is None else source.detach()
    if (data.dtype, data.device) != (input.dtype, input.device):
        raise RuntimeError(
            f"set_: expected {input.dtype.name} on {input.device}, not {data.dtype.name} on {data.device}."
        )
    if size is not None:
        strides = stride or data._layout.resized(integers((size,))).strides
        data = data.as_strided(size, strides, data.storage_offset() + storage_offset)
    elif storage_offset or stride is not None:
        raise TypeError("set_: `storage_offset` and `stride` need a `size`.")
    input.data = data
    return input
