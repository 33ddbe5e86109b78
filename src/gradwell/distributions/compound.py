"""Distributions made from a batch of others."""

from __future__ import annotations

from typing import Any

import gradwell as gw
from gradwell.core.shapes import Size
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.categorical import Categorical
from gradwell.distributions.distribution import Distribution, Shape
from gradwell.distributions.utils import _sum_rightmost


class Independent(Distribution):
    """Takes the last dimensions of a batch as one event, so that `log_prob` sums over them."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch_shape = base_distribution.batch_shape
        if (kept := len(batch_shape) - reinterpreted_batch_ndims) < 0:
            raise ValueError(
                f"Independent can't take {reinterpreted_batch_ndims} dimensions from a batch of shape "
                f"{tuple(batch_shape)}."
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, reinterpreted_batch_ndims
        self.has_rsample = base_distribution.has_rsample
        super().__init__(batch_shape[:kept], base_distribution._extended_shape()[kept:], validate_args)

    def _expanded(self, batch_shape: Size) -> dict[str, Any]:
        inner = self.event_shape[: self.reinterpreted_batch_ndims]
        return {"base_dist": self.base_dist.expand((*batch_shape, *inner))}

    @property
    def support(self) -> constraints.Constraint | None:
        inner = self.base_dist.support
        return inner and constraints.independent(inner, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamily(Distribution):
    """Draws from one of the components along a batch's last dimension, which a `Categorical` chooses."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(mixture_distribution, Categorical) or not isinstance(
            component_distribution, Distribution
        ):
            raise ValueError("MixtureSameFamily takes a Categorical, and a distribution for the components.")
        weights, components = mixture_distribution.param_shape, component_distribution.batch_shape
        broadcasts = all(a == b or a == 1 or b == 1 for a, b in zip(reversed(weights), reversed(components)))
        if not broadcasts or weights[-1:] != components[-1:]:
            raise ValueError(
                f"Weights of shape {tuple(weights)} don't fit components of batch_shape {tuple(components)}."
            )
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        self._axis = -1 - len(component_distribution.event_shape)  # of the components, in their samples
        super().__init__(components[:-1], component_distribution.event_shape, validate_args)

    def _expanded(self, batch_shape: Size) -> dict[str, Any]:
        components = self.component_distribution
        return {
            "mixture_distribution": self.mixture_distribution.expand(batch_shape),
            "component_distribution": components.expand((*batch_shape, components.batch_shape[-1])),
        }

    def _averaged(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        return (weights.reshape(*weights.shape, *[1] * len(self.event_shape)) * values).sum(self._axis)

    @property
    def support(self) -> constraints.Constraint | None:
        inner = self.component_distribution.support
        return inner and _InEveryComponent(inner)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self.component_distribution.mean - self.mean.unsqueeze(self._axis)
        return self._averaged(self.component_distribution.variance + offsets.square())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        index = chosen.reshape((*chosen.shape, *[1] * -self._axis))
        values = self.component_distribution.sample(sample_shape)
        return gw.take_along_dim(values, index, self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._checked(value).unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._averaged(self.component_distribution.cdf(value.unsqueeze(self._axis)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.mixture_distribution}, {self.component_distribution})"


class _InEveryComponent(constraints.Constraint):
    def __init__(self, base_constraint: constraints.Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)
