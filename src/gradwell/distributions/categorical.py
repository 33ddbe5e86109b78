"""Distributions over a list of choices."""

from __future__ import annotations

import math

import gradwell as gw
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.counts import Binomial, given_one, weighted
from gradwell.distributions.distribution import Parametric, Shape
from gradwell.distributions.utils import lazy_property, probs_to_logits


class Die(Parametric):
    """A distribution with weights along the last dimension, as `probs` or `logits`. They are normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _has_vector_events = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        ((name, weights),) = given_one(probs, logits).items()
        if weights.ndim < 1:
            raise ValueError(f"{type(self).__name__}'s `{name}` needs at least one dimension.")
        vars(self)[name] = (
            weights / weights.sum(-1, keepdim=True) if logits is None else weights.log_softmax(-1)
        )
        self._num_events = weights.shape[-1]
        super().__init__(
            weights.shape[:-1], weights.shape[-1:] if self._has_vector_events else (), validate_args
        )

    @lazy_property
    @gw.enable_grad()
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @lazy_property
    @gw.enable_grad()
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @property
    def param_shape(self) -> gw.Size:
        return gw.Size((*self.batch_shape, self._num_events))

    def _choose(self, sample_shape: Shape) -> Tensor:
        rows, count = self.probs.detach().reshape(-1, self._num_events), math.prod(sample_shape)
        chosen = gw.multinomial(rows, max(count, 1), replacement=True).T[:count]
        return chosen.reshape((*sample_shape, *self.batch_shape))

    def _log_chance(self, index: Tensor) -> Tensor:
        index, logits = gw.broadcast_tensors(index.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def _entropy_of_one_choice(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)


class Categorical(Die):
    """The index of one choice.

    >>> gw.distributions.Categorical(gw.tensor([0.0, 2.0, 0.0])).sample()
    tensor(1)
    """

    has_enumerate_support = True
    _has_vector_events = False

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self.probs.new_full(self.batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._choose(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(self._checked(value))

    def entropy(self) -> Tensor:
        return self._entropy_of_one_choice()

    def _events(self) -> Tensor:
        return gw.arange(self._num_events, device=self.probs.device)


class OneHotCategorical(Die):
    """A vector with a 1 at one choice."""

    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return gw.nn.functional.one_hot(self.probs.argmax(-1), self._num_events).to(self.probs.dtype)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return gw.nn.functional.one_hot(self._choose(sample_shape), self._num_events).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._entropy_of_one_choice()

    def _events(self) -> Tensor:
        return gw.eye(self._num_events, dtype=self.probs.dtype, device=self.probs.device)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical` whose `rsample` has the gradient of the probabilities (Bengio et al.)."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(Die):
    """How often each choice comes up in `total_count` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError("Multinomial's `total_count` is one integer for the whole batch.")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        chosen = self._choose((self.total_count, *sample_shape)).movedim(0, -1)
        counts = chosen.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, chosen, gw.ones_like(chosen)).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        orders = (self._checked(value).sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return orders + weighted(value, self.logits).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        repeats = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._entropy_of_one_choice() - math.lgamma(self.total_count + 1) + repeats
