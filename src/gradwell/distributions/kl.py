"""Kullback-Leibler divergences in closed form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import gradwell as gw
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.distributions.categorical import Categorical, Die, OneHotCategorical
from gradwell.distributions.compound import Independent
from gradwell.distributions.counts import Bernoulli, Binomial, Coin, Geometric, Poisson, weighted
from gradwell.distributions.distribution import Distribution
from gradwell.distributions.gamma import Beta, Dirichlet, Exponential, Gamma, log_beta, mean_log_shares
from gradwell.distributions.multivariate_normal import MultivariateNormal
from gradwell.distributions.real_line import EULER, LOG_TAU, Cauchy, Gumbel, Laplace, Normal, Uniform
from gradwell.distributions.transformed_distribution import HalfNormal, TransformedDistribution
from gradwell.distributions.utils import _sum_rightmost

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Tensor])

_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """A decorator that makes a function of `p` and `q` the divergence for these classes and subclasses."""
    for each in type_p, type_q:
        if not isinstance(each, type):
            raise TypeError(f"register_kl takes two classes of distributions, and not {each!r}.")

    def register(rule: Rule) -> Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over samples of `p`, for each pair of the batch.

    >>> from gradwell.distributions import Normal, kl_divergence
    >>> kl_divergence(Normal(1.0, 1.0), Normal(0.0, 1.0))
    tensor(0.5000)
    """
    firsts, seconds = type(p).__mro__, type(q).__mro__
    found = [(first, second) for first in firsts for second in seconds if (first, second) in _RULES]
    if not found:
        raise NotImplementedError(
            f"No KL(p || q) is known for {type(p).__name__} and {type(q).__name__}. Add one with register_kl."
        )
    rule, nearest_to_q = _RULES[found[0]], min(found, key=lambda pair: seconds.index(pair[1]))
    if _RULES[nearest_to_q] is not rule:
        warn(f"Two rules fit KL({type(p).__name__} || {type(q).__name__}). Register one for this very pair.")
    return rule(p, q)


def _unless(is_impossible: Tensor, divergence: Tensor) -> Tensor:
    """Infinite where `p` can give what `q` can't."""
    return gw.where(is_impossible, math.inf, divergence)


def _to_normal(p: Distribution, q: Normal) -> Tensor:
    """A normal's log-density is quadratic, so two moments give its mean."""
    squares = (p.variance + (p.mean - q.loc).square()) / q.scale.square()
    return 0.5 * (squares + LOG_TAU) + q.scale.log() - p.entropy()


for _kind in Beta, Exponential, Gamma, Gumbel, Laplace, Uniform:
    register_kl(_kind, Normal)(_to_normal)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return 0.5 * (ratio * ratio + shift * shift - 1) - ratio.log()


@register_kl(Normal, Laplace)
def _normal_to_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (math.sqrt(2) * p.scale)
    distance = math.sqrt(2) * p.scale * ((-z * z).exp() / math.sqrt(math.pi) + z * z.erf())
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc).abs()
    return gap / q.scale + ratio * (-gap / p.scale).exp() - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return shift + EULER * (ratio - 1) + ((ratio + 1).lgamma() - shift).expm1() - ratio.log()


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return _unless((p.low < q.low) | (p.high > q.high), q.entropy() - p.entropy())


@register_kl(Exponential, Exponential)
@register_kl(Gamma, Exponential)
@register_kl(Beta, Exponential)
def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return q.rate * p.mean - q.rate.log() - p.entropy()


def _to_gamma(p: Distribution, mean_log: Tensor, q: Gamma) -> Tensor:
    shape = q.concentration
    return q.rate * p.mean - (shape - 1) * mean_log + shape.lgamma() - shape * q.rate.log() - p.entropy()


register_kl(Gamma, Gamma)(lambda p, q: _to_gamma(p, p.concentration.digamma() - p.rate.log(), q))
register_kl(Exponential, Gamma)(lambda p, q: _to_gamma(p, -EULER - p.rate.log(), q))


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    ours, theirs = p.concentration, q.concentration
    return log_beta(theirs) - log_beta(ours) + ((ours - theirs) * mean_log_shares(ours)).sum(-1)


register_kl(Beta, Beta)(lambda p, q: _dirichlet(p._dirichlet, q._dirichlet))


@register_kl(Beta, Uniform)
def _beta_to_uniform(p: Beta, q: Uniform) -> Tensor:
    return _unless((q.low > 0) | (q.high < 1), q.entropy() - p.entropy())


@register_kl(Bernoulli, Bernoulli)
def _one_trial(p: Coin, q: Coin) -> Tensor:
    chances = p.probs, 1 - p.probs
    is_impossible = ((q.probs == 0) | (q.probs == 1)) & (p.probs != q.probs)
    return _unless(is_impossible, p._log_chance(*chances) - q._log_chance(*chances))


register_kl(Geometric, Geometric)(lambda p, q: _one_trial(p, q) / p.probs)


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError(
            "KL(p || q) of Binomials has no closed form where q has more trials than p."
        )
    return _unless(p.total_count > q.total_count, p.total_count * _one_trial(p, q))


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return gw.xlogy(p.rate, p.rate) - gw.xlogy(p.rate, q.rate) + q.rate - p.rate


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _one_choice(p: Die, q: Die) -> Tensor:
    terms = weighted(p.probs, p.logits) - weighted(p.probs, q.logits)
    return _unless((q.probs == 0) & (p.probs != 0), terms).sum(-1)


def _require_same_events(p: Distribution, q: Distribution, error: type[Exception]) -> None:
    if p.event_shape != q.event_shape:
        raise error(
            f"KL(p || q) needs events of one shape, not {tuple(p.event_shape)} and {tuple(q.event_shape)}."
        )


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    _require_same_events(p, q, ValueError)
    trace = (q._whitener() @ p._unbroadcasted_scale_tril).square().sum((-2, -1))
    return 0.5 * (trace + q._squared_distance(p.loc) - p.event_shape[0]) + q._log_volume() - p._log_volume()


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("KL(p || q) of Independents needs the same `reinterpreted_batch_ndims`.")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    _require_same_events(p, q, NotImplementedError)
    if p.transforms != q.transforms or not all(each.bijective for each in p.transforms):
        raise NotImplementedError(
            "KL(p || q) of transformed distributions needs equal, bijective transforms."
        )
    return kl_divergence(p.base_dist, q.base_dist)


register_kl(HalfNormal, HalfNormal)(lambda p, q: _normal(p.base_dist, q.base_dist))
