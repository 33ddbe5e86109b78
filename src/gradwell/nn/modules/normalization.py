"""Layer normalisation."""

from __future__ import annotations

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.shapes import Dims
from gradwell.core.tensor import Tensor
from gradwell.nn import functional as F
from gradwell.nn import init
from gradwell.nn.modules.layer import listed, new_parameter, per_dimension, settings
from gradwell.nn.modules.module import Module

__all__ = ["LayerNorm"]


class LayerNorm(Module):
    """Gives each sample mean 0 and variance 1 over its last dimensions, then a learned scale and shift."""

    def __init__(
        self,
        normalized_shape: Dims,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = per_dimension(normalized_shape, 1)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.register_parameter("weight", new_parameter(shape, device, dtype, elementwise_affine))
        self.register_parameter("bias", new_parameter(shape, device, dtype, elementwise_affine and bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        has_bias = f"bias={self.bias is not None}"
        return listed(self.normalized_shape, settings(self, "eps", "elementwise_affine"), has_bias)
