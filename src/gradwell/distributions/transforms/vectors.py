"""Transforms of vectors and matrices."""

from __future__ import annotations

import gradwell as gw
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.transforms.base import Shape, Transform
from gradwell.distributions.transforms.elementwise import inside_unit_interval
from gradwell.distributions.utils import softplus


class SoftmaxTransform(Transform):
    """`softmax(x)`. Many inputs give one output, and the inverse picks its logarithm."""

    domain, codomain, _settings = constraints.real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


def _even_odds(x: Tensor) -> Tensor:
    """The log-odds of the cuts that would break a stick evenly."""
    return -gw.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()


class StickBreakingTransform(Transform):
    """Each element breaks a share off what is left of a stick, and the rest is one more share."""

    bijective, domain, codomain, _settings = True, constraints.real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        cuts, one = inside_unit_interval((x + _even_odds(x)).sigmoid()), x.new_ones((*x.shape[:-1], 1))
        return gw.cat([cuts, one], -1) * gw.cat([one, (1 - cuts).cumprod(-1)], -1)

    def _inverse(self, y: Tensor) -> Tensor:
        pieces = y[..., :-1]
        left = (1 - pieces.cumsum(-1)).clamp(min=gw.finfo(y.dtype).tiny)
        return pieces.log() - left.log() - _even_odds(pieces)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y[..., :-1].log() - softplus(x + _even_odds(x))).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return gw.Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        return gw.Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(Transform):
    """A matrix's lower triangle, with the exponential of its diagonal."""

    domain, codomain, _settings = constraints.independent(constraints.real, 2), constraints.lower_cholesky, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()
