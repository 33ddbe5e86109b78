"""Instance normalisation."""

from __future__ import annotations

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.tensor import Tensor
from gradwell.nn import functional as F
from gradwell.nn.modules.batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        x = input.unsqueeze(0) if input.ndim == self._input_dims[0] else input
        if self.affine and x.shape[1] != self.num_features:
            raise ValueError(
                f"{self._get_name()}: expected {self.num_features} channels, and got {x.shape[1]}."
            )
        from_input, momentum = self.training or not self.track_running_stats, self.momentum or 0.0
        result = F.instance_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, from_input, momentum, self.eps
        )
        return result if x is input else result.squeeze(0)


class InstanceNorm1d(_InstanceNorm):
    """Like `InstanceNorm2d`, for sequences of shape (N, C, L) or (C, L)."""

    _input_dims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Gives each channel of each image mean 0 and variance 1, then with `affine` a learned scale and shift.

    With `track_running_stats` it keeps running statistics, and uses them after `eval()`.
    """

    _input_dims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Like `InstanceNorm2d`, for volumes of shape (N, C, D, H, W) or (C, D, H, W)."""

    _input_dims = (4, 5)
