"""The convolution layers, plain and transposed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.shapes import Dims, Ints
from gradwell.core.tensor import Tensor
from gradwell.nn import functional as F
from gradwell.nn.modules.layer import listed, new_parameter, per_dimension, settings
from gradwell.nn.modules.linear import reset_affine
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    _axes: ClassVar[int]
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Dims,
        stride: Dims,
        padding: Dims | str,
        dilation: Dims,
        transposed: bool,
        output_padding: Dims,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name, count = type(self).__name__, self._axes
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = per_dimension(kernel_size, count), per_dimension(stride, count)
        self.padding: Any = padding if isinstance(padding, str) else per_dimension(padding, count)
        self.dilation, self.padding_mode = per_dimension(dilation, count), padding_mode
        self.transposed, self.output_padding = transposed, per_dimension(output_padding, count)
        if isinstance(padding, str) and (transposed or padding not in ("same", "valid")):
            allowed = "numbers" if transposed else "numbers, 'same' or 'valid'"
            raise ValueError(f"{name}: padding must be {allowed}, not {padding!r}.")
        if padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: padding='same' needs a stride of 1, not {stride}.")
        modes = _PADDING_MODES[:1] if transposed else _PADDING_MODES
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be one of {modes}, not {padding_mode!r}.")
        self.weight = new_parameter(self._weight_shape(in_channels), device, dtype)
        self.register_parameter("bias", new_parameter((out_channels,), device, dtype, bias))
        self.reset_parameters()

    def _weight_shape(self, in_channels: int) -> Ints:
        name, out_channels, groups = type(self).__name__, self.out_channels, self.groups
        if groups <= 0 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: {groups=} must be positive, and divide {in_channels=} and {out_channels=}."
            )
        first, second = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        return first, second // groups, *self.kernel_size

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._axes, (1,) * self._axes
        return listed(
            self.in_channels,
            self.out_channels,
            settings(
                self, "kernel_size", "stride", padding=zeros, dilation=ones, output_padding=zeros, groups=1
            ),
            "bias=False" if self.bias is None else "",
            settings(self, padding_mode="zeros"),
        )


class _PlainConvNd(_ConvNd):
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
        sliding = kernel_size, stride, padding, dilation, False, 0
        super().__init__(in_channels, out_channels, *sliding, groups, bias, padding_mode, device, dtype)

    def _borders(self) -> Ints:
        """The padding as `pad` takes it: before and after, from the last dimension back."""
        if isinstance(self.padding, str):
            reach = [step * (size - 1) for size, step in zip(self.kernel_size, self.dilation)]
            totals = reach if self.padding == "same" else [0] * len(reach)
        else:
            totals = [2 * side for side in self.padding]
        return tuple(side for total in reversed(totals) for side in (total // 2, total - total // 2))

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding, convolve = self.padding, (F.conv1d, F.conv2d, F.conv3d)[self._axes - 1]
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._borders(), mode=self.padding_mode), 0
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Dims,
        stride: Dims = 1,
        padding: Dims = 0,
        output_padding: Dims = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Dims = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        sliding = kernel_size, stride, padding, dilation, True, output_padding
        super().__init__(in_channels, out_channels, *sliding, groups, bias, padding_mode, device, dtype)

    def _padding_to_reach(self, input: Tensor, output_size: Sequence[int]) -> Ints:
        name, count = self._get_name(), self._axes
        if len(output_size) not in (count, input.ndim):
            raise ValueError(
                f"{name}: output_size must have {count} or {input.ndim} sizes, not {output_size}."
            )
        axes = zip(input.shape[-count:], self.stride, self.padding, self.kernel_size, self.dilation)
        least = tuple((size - 1) * step - 2 * side + (k - 1) * gap + 1 for size, step, side, k, gap in axes)
        extra = tuple(wanted - size for wanted, size in zip(output_size[-count:], least))
        if not all(0 <= more < step for more, step in zip(extra, self.stride)):
            raise ValueError(
                f"{name}: output_size {tuple(output_size)} must be from {least} to less than a stride "
                f"{self.stride} more, for an input of {tuple(input.shape)}."
            )
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_to_reach(input, output_size)
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._axes - 1]
        return convolve(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class Conv1d(_PlainConvNd):
    """Like `Conv2d`, for sequences of shape (N, C, L) or (C, L)."""

    _axes = 1


class Conv2d(_PlainConvNd):
    """Slides learned filters over images of shape (N, C, H, W) or (C, H, W).

    `padding` is a number, a pair, "valid" or "same". `padding_mode` says what the border is filled with.

    >>> gw.nn.Conv2d(3, 16, 3, padding="same")(gw.ones(1, 3, 8, 8)).shape
    gradwell.Size([1, 16, 8, 8])
    """

    _axes = 2


class Conv3d(_PlainConvNd):
    """Like `Conv2d`, for volumes of shape (N, C, D, H, W) or (C, D, H, W)."""

    _axes = 3


class ConvTranspose1d(_ConvTransposeNd):
    """Like `ConvTranspose2d`, for sequences of shape (N, C, L) or (C, L)."""

    _axes = 1


class ConvTranspose2d(_ConvTransposeNd):
    """Enlarges images with learned filters: the adjoint of a `Conv2d` with the same settings.

    A stride maps several sizes to one. `output_padding`, or `output_size` in the call, picks among them.
    """

    _axes = 2


class ConvTranspose3d(_ConvTransposeNd):
    """Like `ConvTranspose2d`, for volumes of shape (N, C, D, H, W) or (C, D, H, W)."""

    _axes = 3
