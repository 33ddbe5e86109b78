"""The gamma distribution, its special cases, and the distributions of gamma variables' shares."""

from __future__ import annotations

import gradwell as gw
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.distribution import Parametric, Shape
from gradwell.distributions.utils import Value, open_uniforms
from gradwell.ops.gamma_sampling import standard_gammas


class Exponential(Parametric):
    """The wait for an event that comes at a steady `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Value, validate_args: bool | None = None) -> None:
        self._take(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return gw.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(open_uniforms(self._extended_shape(sample_shape), self.rate))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(Parametric):
    """The wait for `concentration` events that come at a steady `rate`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Value, rate: Value, validate_args: bool | None = None) -> None:
        self._take(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        values = standard_gammas(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate
        return values.to(self.rate.dtype).clamp(min=gw.finfo(self.rate.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(gw.as_tensor(value, dtype=self.rate.dtype, device=self.rate.device))
        shape, rate = self.concentration, self.rate
        return shape * rate.log() + gw.xlogy(shape - 1, value) - rate * value - shape.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return gw.igamma(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape + shape.lgamma() + (1 - shape) * shape.digamma() - self.rate.log()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normals."""

    def __init__(self, df: Value, validate_args: bool | None = None) -> None:
        super().__init__(0.5 * df, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration


def log_beta(concentration: Tensor) -> Tensor:
    """The logarithm of the beta function of the last dimension."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


def mean_log_shares(concentration: Tensor) -> Tensor:
    """The expected logarithm of each share of a Dirichlet distribution."""
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()


class Dirichlet(Parametric):
    """Vectors of shares that sum to 1, in proportion to `concentration` on average."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim < 1:
            raise ValueError("Dirichlet's `concentration` needs at least one dimension.")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def mode(self) -> Tensor:
        """Where all concentrations are below 1, every corner is a mode, and this is the first."""
        excess = (self.concentration - 1).clamp(min=0)
        corner = gw.arange(excess.shape[-1], device=excess.device) == 0
        is_hollow = (self.concentration < 1).all(-1, keepdim=True)
        return gw.where(is_hollow, corner.to(excess.dtype), excess / excess.sum(-1, keepdim=True))

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        dtype, shape = (
            self.concentration.dtype,
            self.concentration.double().expand(self._extended_shape(sample_shape)),
        )
        # A draw of a small shape is one of that shape plus 1 times a factor, which only a logarithm can hold.
        is_small = shape < 1
        shrink = is_small * open_uniforms(shape.shape, shape).log() / shape
        shares = (standard_gammas(shape + is_small).log() + shrink).softmax(-1).to(dtype)
        return shares.clamp(gw.finfo(dtype).tiny, 1 - gw.finfo(dtype).eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        return gw.xlogy(self.concentration - 1, self._checked(value)).sum(-1) - log_beta(self.concentration)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return log_beta(shape) - ((shape - 1) * mean_log_shares(shape)).sum(-1)


class Beta(Parametric):
    """A share between 0 and 1, which `concentration1` pulls up and `concentration0` down."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: Value, concentration0: Value, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, concentration1=concentration1, concentration0=concentration0)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(gw.stack([self.concentration1, self.concentration0], -1), validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(gw.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
