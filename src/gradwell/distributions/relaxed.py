"""Differentiable stand-ins for discrete choices: the Concrete or Gumbel-softmax distributions.

From Maddison, Mnih and Teh, and from Jang, Gu and Poole. As `temperature` falls, samples come close to the
discrete values.
"""

from __future__ import annotations

import math

import gradwell as gw
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.categorical import Die
from gradwell.distributions.counts import Coin
from gradwell.distributions.distribution import Shape
from gradwell.distributions.transformed_distribution import TransformedDistribution
from gradwell.distributions.transforms import ExpTransform, SigmoidTransform
from gradwell.distributions.utils import Value, open_uniforms, softplus


class LogitRelaxedBernoulli(Coin):
    """The log-odds of a `RelaxedBernoulli`."""

    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = open_uniforms(self._extended_shape(sample_shape), self.logits).logit()
        return (self.logits + noise) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return gw.as_tensor(self.temperature, dtype=noise.dtype).log() - softplus(noise) - softplus(-noise)


class ExpRelaxedCategorical(Die):
    """The logarithm of a `RelaxedOneHotCategorical`."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Value,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = -(-open_uniforms(self._extended_shape(sample_shape), self.logits).log()).log()
        return ((self.logits + noise) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        scores, count = self.logits - self._checked(value) * self.temperature, self._num_events
        log_temperature = gw.as_tensor(self.temperature, dtype=scores.dtype).log()
        return scores.log_softmax(-1).sum(-1) + math.lgamma(count) + (count - 1) * log_temperature


class _Relaxed(TransformedDistribution):
    @property
    def temperature(self) -> Value:
        return self.base_dist.temperature

    @property
    def probs(self) -> Tensor:
        return self.base_dist.probs

    @property
    def logits(self) -> Tensor:
        return self.base_dist.logits


class RelaxedBernoulli(_Relaxed):
    """A number between 0 and 1 that is above a half with probability `probs`."""

    support = constraints.unit_interval

    def __init__(
        self,
        temperature: Value,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """Shares that sum to 1, of which each is the largest with its probability."""

    support = constraints.simplex

    def __init__(
        self,
        temperature: Value,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)
