"""The base of distributions: shapes, validation, and what follows from a few methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import gradwell as gw
from gradwell.core.modes import modes
from gradwell.core.shapes import Size
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.utils import Value, broadcast_all, lazy_property
from gradwell.graph import control

Shape = Sequence[int]


class Distribution:
    """A batch of probability distributions. A sample's shape is `sample_shape + batch_shape + event_shape`.

    Parameters are checked against `arg_constraints` and values against `support`, unless `validate_args` is
    false.

    >>> normal = gw.distributions.Normal(gw.zeros(3), 1.0)
    >>> normal.log_prob(normal.sample((2,))).shape == (2, 3)
    True
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = {}  # a subclass replaces it, with a dict or a property
    support: Any = None
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in self.arg_constraints.items():
                is_unmade = name not in vars(self) and isinstance(
                    getattr(type(self), name, None), lazy_property
                )
                if not is_unmade and not constraints.is_dependent(constraint):
                    self._require(getattr(self, name), constraint, f"parameter {name}")

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Whether distributions that aren't told check their parameters and values."""
        if value not in (True, False):
            raise ValueError(f"The default is True or False, and not {value!r}.")
        Distribution._validate_args = value

    def _require(self, value: Tensor, constraint: constraints.Constraint, role: str) -> None:
        if value.is_meta:
            return
        holds = constraint.check(value.detach()).all()
        expected = f"Expected {role} of {type(self).__name__} to satisfy the constraint"
        if modes.capture:  # whose tensors have no values to show
            name = getattr(constraint, "name", type(constraint).__name__)
            control.require(holds, lambda: ValueError(f"{expected} {name}."))
        elif not holds:
            raise ValueError(f"{expected} {constraint}, but found invalid values:\n{value}")

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"A distribution's value must be a tensor, and not {type(value).__name__}.")
        own, events = self._extended_shape(), len(self.event_shape)
        broadcasts = all(a == b or a == 1 or b == 1 for a, b in zip(reversed(value.shape), reversed(own)))
        if not broadcasts or value.shape[value.ndim - events :] != self.event_shape:
            raise ValueError(
                f"A value of shape {tuple(value.shape)} doesn't fit {type(self).__name__}'s batch_shape "
                f"{tuple(self.batch_shape)} and event_shape {tuple(self.event_shape)}."
            )
        if self.support is not None:
            self._require(value, self.support, "a value")

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Self:
        """An empty object for `expand` to fill."""
        return object.__new__(type(self)) if _instance is None else _instance

    def _expanded(self, batch_shape: Size) -> dict[str, Any]:
        """The attributes that differ for another batch shape."""
        raise self._lacking("expand")

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        """The same distributions in a larger batch. No memory is copied."""
        new, shape = self._get_checked_instance(type(self), _instance), Size(batch_shape)
        vars(new).update(vars(self) | vars(new) | self._expanded(shape), _batch_shape=shape)
        return new

    def _lacking(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no `{name}`.")

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise self._lacking("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacking("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacking("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Random values, through which no gradient flows."""
        with gw.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Random values that are differentiable in the parameters."""
        raise self._lacking("rsample")

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of each event's density or probability."""
        raise self._lacking("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a value up to this one."""
        raise self._lacking("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The quantile: the inverse of `cdf`."""
        raise self._lacking("icdf")

    def entropy(self) -> Tensor:
        """In nats, for each distribution of the batch."""
        raise self._lacking("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All possible events along the first dimension. Without `expand`, the batch's dimensions are 1."""
        events = self._events()
        events = events.reshape(len(events), *[1] * len(self.batch_shape), *self.event_shape)
        return events.expand(self._extended_shape((len(events),))) if expand else events

    def _events(self) -> Tensor:
        raise self._lacking("enumerate_support")

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        parts = (f"{name}: {each if each.numel() == 1 else each.shape}" for name, each in given.items())
        return f"{type(self).__name__}({', '.join(parts)})"


class Parametric(Distribution):
    """A distribution whose only tensors are the parameters that `arg_constraints` names."""

    def _take(self, validate_args: bool | None, **parameters: Value) -> None:
        """Begin as a batch of scalar distributions with these parameters."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    def _expanded(self, batch_shape: Size) -> dict[str, Any]:
        kept = {name: each for name, each in vars(self).items() if name in self.arg_constraints}
        return {
            name: each.expand((*batch_shape, *each.shape[len(self.batch_shape) :]))
            for name, each in kept.items()
        }
