"""The normal distribution of vectors."""

from __future__ import annotations

import gradwell as gw
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.distribution import Parametric, Shape
from gradwell.distributions.real_line import LOG_TAU
from gradwell.distributions.utils import _standard_normal, lazy_property


def _inverse_of_lower(matrix: Tensor) -> Tensor:
    identity = gw.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
    return gw.linalg.solve_triangular(matrix, identity, upper=False)


def _each_times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return vectors @ matrix.mT if matrix.ndim == 2 else (matrix @ vectors.unsqueeze(-1)).squeeze(-1)


class MultivariateNormal(Parametric):
    """A Gaussian with mean `loc`. Its spread is a covariance, its inverse, or its lower Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [(name, each) for name, each in forms.items() if each is not None]
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal takes exactly one of {', '.join(forms)}.")
        ((name, matrix),) = given
        if loc.ndim < 1 or matrix.shape[-2:] != (loc.shape[-1], loc.shape[-1]):
            raise ValueError(
                f"MultivariateNormal needs vectors and square matrices of one size, but `loc` has shape "
                f"{tuple(loc.shape)} and `{name}` has {tuple(matrix.shape)}."
            )
        batch_shape = gw.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc, vars(self)[name] = loc.expand((*batch_shape, -1)), matrix.expand((*batch_shape, -1, -1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        if covariance_matrix is not None:
            matrix = gw.linalg.cholesky(matrix)
        elif precision_matrix is not None:  # reversed, its factor is upper, so that the inverse's is lower
            matrix = _inverse_of_lower(gw.linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT)
        self._unbroadcasted_scale_tril = matrix

    def _for_the_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self.batch_shape, -1, -1))

    @lazy_property
    @gw.enable_grad()
    def scale_tril(self) -> Tensor:
        return self._for_the_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    @gw.enable_grad()
    def covariance_matrix(self) -> Tensor:
        return self._for_the_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    @gw.enable_grad()
    def precision_matrix(self) -> Tensor:
        inverse = _inverse_of_lower(self._unbroadcasted_scale_tril)
        return self._for_the_batch(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def _log_volume(self) -> Tensor:
        """Half the logarithm of the covariance's determinant."""
        return self._unbroadcasted_scale_tril.diagonal(0, -2, -1).log().sum(-1)

    def _whitener(self) -> Tensor:
        """The matrix that makes offsets from the mean standard. One inverse serves any number of them."""
        return _inverse_of_lower(self._unbroadcasted_scale_tril)

    def _squared_distance(self, value: Tensor) -> Tensor:
        return _each_times(self._whitener(), value - self.loc).square().sum(-1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = _standard_normal(self._extended_shape(sample_shape), self.loc.dtype, self.loc.device)
        return self.loc + _each_times(self._unbroadcasted_scale_tril, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._squared_distance(self._checked(value))
        return -0.5 * (distance + self.event_shape[0] * LOG_TAU) - self._log_volume()

    def entropy(self) -> Tensor:
        return (0.5 * self.event_shape[0] * (1 + LOG_TAU) + self._log_volume()).expand(self.batch_shape)
