"""Distributions with a location and a scale."""

from __future__ import annotations

import math

import gradwell as gw
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.distribution import Parametric, Shape
from gradwell.distributions.utils import Value, _standard_normal, open_uniforms
from gradwell.ops.gamma_sampling import standard_gammas

EULER = 0.5772156649015329
LOG_TAU = math.log(math.tau)


class _LocationScale(Parametric):
    """`loc + scale * z`. A subclass describes `z`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor
    _standard_variance: float
    _standard_entropy: float

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        self._take(validate_args, loc=loc, scale=scale)

    def _log_density(self, z: Tensor) -> Tensor:
        raise self._lacking("log_prob")

    def _share_below(self, z: Tensor) -> Tensor:
        raise self._lacking("cdf")

    def _quantile(self, share: Tensor) -> Tensor:
        raise self._lacking("icdf")

    def _draw(self, shape: Shape) -> Tensor:
        return self._quantile(open_uniforms(shape, self.loc))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._standard_variance * self.scale.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self.scale * self._draw(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density((self._checked(value) - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._share_below((self._checked(value) - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._quantile(value)

    def entropy(self) -> Tensor:
        return self._standard_entropy + self.scale.log()


class Normal(_LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    _standard_variance, _standard_entropy = 1, (1 + LOG_TAU) / 2

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def _draw(self, shape: Shape) -> Tensor:
        return _standard_normal(shape, self.loc.dtype, self.loc.device)

    def _log_density(self, z: Tensor) -> Tensor:
        return -0.5 * (z * z + LOG_TAU)

    def _share_below(self, z: Tensor) -> Tensor:
        return 0.5 * (z * -math.sqrt(0.5)).erfc()

    def _quantile(self, share: Tensor) -> Tensor:
        return math.sqrt(2) * (2 * share - 1).erfinv()


class Laplace(_LocationScale):
    """Its density falls exponentially on both sides of `loc`."""

    _standard_variance, _standard_entropy = 2, 1 + math.log(2)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _share_below(self, z: Tensor) -> Tensor:
        return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1()

    def _quantile(self, share: Tensor) -> Tensor:
        return (0.5 - share).sign() * (-(2 * share - 1).abs()).log1p()


class Cauchy(_LocationScale):
    """The ratio of two normals, shifted and scaled. It has no mean."""

    _standard_variance, _standard_entropy = math.inf, math.log(4 * math.pi)

    @property
    def mean(self) -> Tensor:
        return gw.full_like(self.loc, math.nan)

    def _log_density(self, z: Tensor) -> Tensor:
        return -(z * z).log1p() - math.log(math.pi)

    def _share_below(self, z: Tensor) -> Tensor:
        return 0.5 + z.atan() / math.pi

    def _quantile(self, share: Tensor) -> Tensor:
        return (math.pi * (share - 0.5)).tan()


class Gumbel(_LocationScale):
    """The limit of the largest of many draws."""

    _standard_variance, _standard_entropy = math.pi**2 / 6, 1 + EULER

    @property
    def mean(self) -> Tensor:
        return self.loc + EULER * self.scale

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _share_below(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _quantile(self, share: Tensor) -> Tensor:
        return -(-share.log()).log()


class StudentT(_LocationScale):
    """Student's t with `df` degrees of freedom, shifted and scaled."""

    arg_constraints = {"df": constraints.positive, **_LocationScale.arg_constraints}
    df: Tensor

    def __init__(
        self, df: Value, loc: Value = 0.0, scale: Value = 1.0, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return gw.where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / gw.where(self.df > 2, self.df - 2, 1.0)
        return gw.where(self.df > 1, gw.where(self.df > 2, finite, math.inf), math.nan)

    def _draw(self, shape: Shape) -> Tensor:
        half = (self.df / 2).expand(shape)
        spread = (half / standard_gammas(half)).sqrt().to(half.dtype)
        return _standard_normal(shape, half.dtype, half.device) * spread

    def _log_normalizer(self) -> Tensor:
        return 0.5 * (math.pi * self.df).log() + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def _log_density(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z * z / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return self.scale.log() + self._log_normalizer() + power * (power.digamma() - (self.df / 2).digamma())


class Uniform(Parametric):
    """Even from `low` up to but without `high`."""

    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Value, high: Value, validate_args: bool | None = None) -> None:
        self._take(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return math.nan * self.high

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(
            gw.rand(self._extended_shape(sample_shape), dtype=self.low.dtype, device=self.low.device)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        is_inside = (self._checked(value) >= self.low) & (value < self.high)
        return is_inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
