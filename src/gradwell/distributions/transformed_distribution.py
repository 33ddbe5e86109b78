"""Distributions of a function of another's samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import gradwell as gw
from gradwell.core.shapes import Size
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.compound import Independent
from gradwell.distributions.distribution import Distribution, Shape
from gradwell.distributions.real_line import Normal
from gradwell.distributions.transforms import AbsTransform, ComposeTransform, ExpTransform, Transform
from gradwell.distributions.utils import Value, _sum_rightmost


class TransformedDistribution(Distribution):
    """The samples of a base distribution, passed through transforms in order."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"`transforms` is a Transform or a list of them, and not {transforms!r}.")
        whole, base = ComposeTransform(self.transforms), base_distribution
        base_shape, events = base._extended_shape(), len(base.event_shape)
        if len(base_shape) < (needed := whole.domain.event_dim):
            raise ValueError(
                f"The transforms take events of {needed} dimensions, and the base has {base_shape}."
            )
        shape = whole.forward_shape(base_shape)
        if (wider := whole.inverse_shape(shape)) != base_shape:
            base = base.expand(wider[: len(wider) - events])
        self.base_dist: Any = Independent(base, needed - events) if needed > events else base
        self.has_rsample = base.has_rsample
        cut = len(shape) - whole.codomain.event_dim - max(events - needed, 0)
        super().__init__(shape[:cut], shape[cut:], validate_args)

    def _expanded(self, batch_shape: Size) -> dict[str, Any]:
        shape = ComposeTransform(self.transforms).inverse_shape((*batch_shape, *self.event_shape))
        return {"base_dist": self.base_dist.expand(shape[: len(shape) - len(self.base_dist.event_shape)])}

    @property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        last = self.transforms[-1].codomain
        extra = len(self.event_shape) - last.event_dim
        return constraints.independent(last, extra) if extra else last

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with gw.no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        value, events, stretches = self._checked(value), len(self.event_shape), []
        for transform in reversed(self.transforms):
            source, extra = transform.inv(value), events - transform.codomain.event_dim
            stretches.append(_sum_rightmost(transform.log_abs_det_jacobian(source, value), extra))
            value, events = source, extra + transform.domain.event_dim
        at_base = _sum_rightmost(self.base_dist.log_prob(value), events - len(self.base_dist.event_shape))
        return at_base - sum(stretches)

    def _upright(self, share: Tensor) -> Tensor:
        """A falling transform turns the share below a value into the share above it."""
        sign = ComposeTransform(self.transforms).sign
        return (1 - sign) / 2 + sign * share

    def cdf(self, value: Tensor) -> Tensor:
        return self._upright(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._upright(value)))


class LogNormal(TransformedDistribution):
    """The exponential of a `Normal` with this `loc` and `scale`."""

    arg_constraints = Normal.arg_constraints

    def __init__(self, loc: Value, scale: Value, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class HalfNormal(TransformedDistribution):
    """The size of a `Normal` with mean 0 and this `scale`."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative

    def __init__(self, scale: Value, validate_args: bool | None = None) -> None:
        super().__init__(Normal(0, scale, validate_args=False), AbsTransform(), validate_args)

    @property
    def scale(self) -> Tensor:
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return math.sqrt(2 / math.pi) * self.scale

    @property
    def mode(self) -> Tensor:
        return gw.zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        return (1 - 2 / math.pi) * self.scale.square()

    def log_prob(self, value: Tensor) -> Tensor:
        return gw.where(self._checked(value) >= 0, self.base_dist.log_prob(value) + math.log(2), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((1 + value) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)
