"""The padding layers.

Each takes one width for all sides, or widths as `functional.pad` does: left, right, top, bottom, front, back.
"""

from __future__ import annotations

from typing import ClassVar

from gradwell.core.shapes import Dims
from gradwell.core.tensor import Tensor
from gradwell.nn import functional as F
from gradwell.nn.modules.layer import per_dimension, settings
from gradwell.nn.modules.module import Module

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d",
    "ReplicationPad3d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _PadNd(Module):
    _axes: ClassVar[int]
    _mode: ClassVar[str]

    def __init__(self, padding: Dims) -> None:
        super().__init__()
        self.padding = per_dimension(padding, 2 * self._axes)

    def forward(self, input: Tensor) -> Tensor:
        if self._mode == "circular" and input.ndim - self._axes not in (1, 2):
            wanted = f"{self._axes + 1}D or {self._axes + 2}D"
            raise ValueError(f"{self._get_name()}: expected {wanted} input, and got {tuple(input.shape)}.")
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Dims, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return settings(self, "padding", "value")


class _ZeroPadNd(_ConstantPadNd):
    def __init__(self, padding: Dims) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)


class ConstantPad1d(_ConstantPadNd):
    """Pads the last dimension with `value`."""

    _axes = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads the last two dimensions with `value`."""

    _axes = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads the last three dimensions with `value`."""

    _axes = 3


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Pads the last dimension with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Pads the last two dimensions with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Pads the last three dimensions with zeros."""


class ReflectionPad1d(_PadNd):
    """Pads the last dimension with a mirror image, which leaves out the edge."""

    _axes = 1
    _mode = "reflect"


class ReflectionPad2d(_PadNd):
    """Pads the last two dimensions with a mirror image, which leaves out the edge."""

    _axes = 2
    _mode = "reflect"


class ReflectionPad3d(_PadNd):
    """Pads the last three dimensions with a mirror image, which leaves out the edge."""

    _axes = 3
    _mode = "reflect"


class ReplicationPad1d(_PadNd):
    """Pads the last dimension by repeating the edge."""

    _axes = 1
    _mode = "replicate"


class ReplicationPad2d(_PadNd):
    """Pads the last two dimensions by repeating the edge."""

    _axes = 2
    _mode = "replicate"


class ReplicationPad3d(_PadNd):
    """Pads the last three dimensions by repeating the edge."""

    _axes = 3
    _mode = "replicate"


class CircularPad1d(_PadNd):
    """Pads the last dimension by wrapping around."""

    _axes = 1
    _mode = "circular"


class CircularPad2d(_PadNd):
    """Pads the last two dimensions by wrapping around."""

    _axes = 2
    _mode = "circular"


class CircularPad3d(_PadNd):
    """Pads the last three dimensions by wrapping around."""

    _axes = 3
    _mode = "circular"
