"""Layers that resize their input."""

from __future__ import annotations

from collections.abc import Sequence

from gradwell.core.shapes import Dims
from gradwell.core.tensor import Tensor
from gradwell.nn import functional as F
from gradwell.nn.modules.layer import listed, settings
from gradwell.nn.modules.module import Module

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]


class Upsample(Module):
    """Resizes sequences, images or volumes to `size` or by `scale_factor`: see `functional.interpolate`."""

    def __init__(
        self,
        size: Dims | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        if isinstance(scale_factor, Sequence):
            scale_factor = tuple(map(float, scale_factor))
        elif scale_factor is not None:
            scale_factor = float(scale_factor)
        self.size = size
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )

    def extra_repr(self) -> str:
        return listed(
            settings(self, "size" if self.scale_factor is None else "scale_factor"), f"mode={self.mode!r}"
        )


class UpsamplingNearest2d(Upsample):
    """`Upsample` that repeats the nearest pixel."""

    def __init__(self, size: Dims | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in the mode "bilinear", with the corners aligned."""

    def __init__(self, size: Dims | None = None, scale_factor: float | Sequence[float] | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
