"""Transforms of each element by itself."""

from __future__ import annotations

import math
from typing import Any

import gradwell as gw
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.transforms.base import Shape, Transform, _widened
from gradwell.distributions.utils import Value, _sum_rightmost, broadcast_all, softplus


class _Rising(Transform):
    bijective, domain, _settings = True, constraints.real, ()

    @property
    def sign(self) -> Any:
        return 1


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


def inside_unit_interval(y: Tensor) -> Tensor:
    return y.clamp(gw.finfo(y.dtype).tiny, 1 - gw.finfo(y.dtype).eps)


class SigmoidTransform(_Rising):
    """`sigmoid(x)`, kept short of 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(x) - softplus(-x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(-x)


class TanhTransform(_Rising):
    """`tanh(x)`. It rounds to 1 for large inputs, so give it `cache_size=1` if samples are to be scored."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) - softplus(2 * x) - softplus(-2 * x)


class AbsTransform(Transform):
    """`abs(x)`. Its inverse gives the positive source."""

    domain, codomain, _settings = constraints.real, constraints.positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Broadcasting(Transform):
    """A transform whose settings may be tensors, which can widen the batch."""

    bijective = True
    _settings: tuple[str, ...]

    def forward_shape(self, shape: Shape) -> Shape:
        return gw.broadcast_shapes(
            shape, *(getattr(getattr(self, name), "shape", ()) for name in self._settings)
        )

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)


class PowerTransform(_Broadcasting):
    """`x ** exponent`, for positive `x`."""

    domain, codomain, _settings = constraints.positive, constraints.positive, ("exponent",)

    def __init__(self, exponent: Value, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Any:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class AffineTransform(_Broadcasting):
    """`loc + scale * x`, on events of `event_dim` dimensions."""

    _settings = ("loc", "scale", "event_dim")

    def __init__(self, loc: Value, scale: Value, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _widened(constraints.real, event_dim)

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else (self.scale > 0) - (self.scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        stretch = gw.as_tensor(self.scale, dtype=y.dtype, device=y.device).abs().log()
        return _sum_rightmost(stretch.expand(self.forward_shape(x.shape)), self.event_dim)
