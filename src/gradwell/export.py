"""PyTorch's names for the sizes in `gw.onnx.export(dynamic_shapes=...)`. To export, see `gw.deploy`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

__all__ = ["Dim", "dims"]


@dataclass(frozen=True)
class Dim:
    """A named size. As in PyTorch, an ONNX file doesn't hold its bounds.

    `Dim.AUTO` and `Dim.DYNAMIC` are named after their input and axis, and `Dim.STATIC` is fixed.
    """

    name: str
    _: KW_ONLY
    min: int | None = None
    max: int | None = None

    AUTO: ClassVar[Dim]
    DYNAMIC: ClassVar[Dim]
    STATIC: ClassVar[None] = None


Dim.AUTO = Dim.DYNAMIC = Dim("")


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A `Dim` for each name."""
    return tuple(Dim(name, min=min, max=max) for name in names)
