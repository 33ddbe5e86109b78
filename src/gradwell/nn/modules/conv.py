"""The convolution layer."""

from __future__ import annotations

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.shapes import Dims, Ints
from gradwell.core.tensor import Tensor
from gradwell.nn import functional as F
from gradwell.nn.modules.layer import listed, new_parameter, per_dimension, settings
from gradwell.nn.modules.linear import reset_affine
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter

__all__ = ["Conv2d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class Conv2d(Module):
    """Slides learned filters over images of shape (N, C, H, W) or (C, H, W).

    `padding` is a number, a pair, "valid" or "same". `padding_mode` says what the border is filled with.

    >>> gw.nn.Conv2d(3, 16, 3, padding="same")(gw.ones(1, 3, 8, 8)).shape
    gradwell.Size([1, 16, 8, 8])
    """

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Dims,
        stride: Dims = 1,
        padding: Dims | str = 0,
        dilation: Dims = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = per_dimension(kernel_size, 2), per_dimension(stride, 2)
        self.padding = padding if isinstance(padding, str) else per_dimension(padding, 2)
        self.dilation, self.padding_mode = per_dimension(dilation, 2), padding_mode
        self.transposed, self.output_padding = False, (0, 0)
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"Conv2d: {groups=} must be positive, and divide {in_channels=} and {out_channels=}."
            )
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"Conv2d: padding must be numbers, 'same' or 'valid', not {padding!r}.")
        if padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"Conv2d: padding='same' needs a stride of 1, not {stride}.")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"Conv2d: padding_mode must be one of {_PADDING_MODES}, not {padding_mode!r}.")
        self.weight = new_parameter((out_channels, in_channels // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", new_parameter((out_channels,), device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)

    def _borders(self) -> Ints:
        """The padding as `pad` takes it: left, right, top, bottom."""
        if isinstance(self.padding, str):
            reach = [step * (size - 1) for size, step in zip(self.kernel_size, self.dilation)]
            height, width = reach if self.padding == "same" else (0, 0)
        else:
            height, width = (2 * side for side in self.padding)
        return width // 2, width - width // 2, height // 2, height - height // 2

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._borders(), mode=self.padding_mode), (0, 0)
        return F.conv2d(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return listed(
            self.in_channels,
            self.out_channels,
            settings(self, "kernel_size", "stride", padding=(0, 0), dilation=(1, 1), groups=1),
            "bias=False" if self.bias is None else "",
            settings(self, padding_mode="zeros"),
        )
