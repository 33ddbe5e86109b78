"""Questions about a tensor's kind, most of which have one answer here: all tensors are dense and ordinary."""

from __future__ import annotations

import enum

from gradwell.core.tensor import Tensor
from gradwell.ops.attach import attach, method

__all__ = ["get_device", "is_inference", "is_nonzero", "is_signed", "layout", "strided"]


class layout(enum.Enum):
    """How a tensor's elements are stored. There are no sparse layouts."""

    strided = enum.auto()

    def __repr__(self) -> str:
        return f"gradwell.{self.name}"

    __str__ = __repr__


strided = layout.strided


def _layout_of(input: Tensor) -> layout:
    """`gw.strided`."""
    return strided


def _never(input: Tensor) -> bool:
    """False: Gradwell has no such tensor."""
    return False


attach("layout", property(_layout_of))
for _kind in ("ipu", "mkldnn", "mps", "nested", "quantized", "sparse_csr", "xla", "xpu"):
    attach(f"is_{_kind}", property(_never))


@method
def to_dense(input: Tensor) -> Tensor:
    """The tensor itself."""
    return input


@method
def get_device(input: Tensor) -> int:
    """The number of the tensor's device, or -1 for one without a number, such as the CPU."""
    return -1 if input.device.index is None else input.device.index


@method
def is_inference(input: Tensor) -> bool:
    """False: `inference_mode` makes ordinary tensors."""
    return False


@method
def is_signed(input: Tensor) -> bool:
    """Whether the dtype holds negative numbers."""
    return input.dtype.is_signed


@method
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element isn't zero."""
    return bool(input.detach())
