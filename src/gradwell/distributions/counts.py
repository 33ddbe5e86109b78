"""Distributions of coin flips and of counts. Their values are floats."""

from __future__ import annotations

import math
from typing import Any

import gradwell as gw
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.distribution import Parametric, Shape
from gradwell.distributions.utils import Value, lazy_property, open_uniforms, probs_to_logits, softplus


def given_one(probs: Any, logits: Any) -> dict[str, Any]:
    """Whichever of the two was given, by its name."""
    if (probs is None) == (logits is None):
        raise ValueError("Give either `probs` or `logits`, and not both.")
    return {"probs": probs} if logits is None else {"logits": logits}


def weighted(weight: Tensor, value: Tensor) -> Tensor:
    """The product, in which a weight of 0 cancels an infinite value."""
    return weight * gw.where((weight == 0) & value.isinf(), 0.0, value)


class Coin(Parametric):
    """A distribution with a chance of success, given as `probs` or as log-odds. The other follows."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self, probs: Value | None = None, logits: Value | None = None, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, **given_one(probs, logits))

    @lazy_property
    @gw.enable_grad()
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @lazy_property
    @gw.enable_grad()
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> gw.Size:
        return self.batch_shape

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        """The log-probability of one sequence of trials."""
        return -weighted(successes, softplus(-self.logits)) - weighted(failures, softplus(self.logits))


class Bernoulli(Coin):
    """1 with probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return gw.where(self.probs == 0.5, math.nan, (self.probs > 0.5).to(self.probs.dtype))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return gw.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(self._checked(value), 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def _events(self) -> Tensor:
        return self.probs.new_tensor([0, 1])


class Geometric(Coin):
    """How many trials fail before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Value | None = None, logits: Value | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require(self.probs, constraints.positive, "parameter probs")

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return gw.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs.detach()
        return (open_uniforms(self._extended_shape(sample_shape), probs).log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        is_certain = (self._checked(value) == 0) & (self.probs == 1)
        return value * gw.where(is_certain, 0.0, -self.probs).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs) / self.probs


class Binomial(Coin):
    """How many of `total_count` trials succeed."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Coin.arg_constraints}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Value = 1,
        probs: Value | None = None,
        logits: Value | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = given_one(probs, logits)
        self._take(validate_args, **given, total_count=total_count)
        self.total_count = self.total_count.type_as(getattr(self, *given))

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().clamp(max=self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return gw.binomial(self.total_count.detach().expand(shape), self.probs.detach().expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_chance(value, failures)

    def entropy(self) -> Tensor:
        log_probs = self.log_prob(self.enumerate_support(False))
        return -(log_probs.exp() * log_probs).sum(0)

    def _events(self) -> Tensor:
        count = self.total_count.max()
        if self.total_count.min() != count:
            raise NotImplementedError("Binomial can't enumerate a batch whose `total_count`s differ.")
        return gw.arange(int(count) + 1, dtype=count.dtype, device=count.device)


class Poisson(Parametric):
    """How many independent events occur, when `rate` do on average."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        self._take(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return gw.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return gw.xlogy(self._checked(value), self.rate) - self.rate - (value + 1).lgamma()
