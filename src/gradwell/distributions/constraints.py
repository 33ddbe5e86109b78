"""Sets of values, which describe a distribution's parameters and its support."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gradwell as gw
from gradwell.core.tensor import Tensor
from gradwell.distributions.utils import Value


class Constraint:
    """A set of events, each of which takes up the last `event_dim` dimensions."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event is in the set."""
        raise NotImplementedError(f"{type(self).__name__} doesn't define `check`.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={each}' for name, each in vars(self).items())})"


class _Rule(Constraint):
    def __init__(
        self, name: str, rule: Callable[[Tensor], Tensor], event_dim: int = 0, is_discrete: bool = False
    ) -> None:
        self.name, self._rule, self.event_dim, self.is_discrete = name, rule, event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._rule(value)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


class _Dependent(Constraint):
    """A set that only an instance of the distribution knows."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **traits: Any) -> _Dependent:
        return _Dependent(**traits)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("A dependent constraint can't be checked.")


def is_dependent(constraint: Any) -> bool:
    """Whether a constraint is `dependent`, or a property that is read from the class."""
    return isinstance(constraint, _Dependent | property)


def dependent_property(fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> Any:
    """`property`, for a `support` that depends on the parameters. The constraint it gives has the traits."""
    return property if fn is None else property(fn)


class independent(Constraint):
    """Events made of a block of another constraint's events."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"An event has {self.event_dim} dimensions, and this value has {value.ndim}.")
        holds = self.base_constraint.check(value)
        return (
            holds.flatten(-self.reinterpreted_batch_ndims).all(-1)
            if self.reinterpreted_batch_ndims
            else holds
        )


class greater_than(Constraint):
    def __init__(self, lower_bound: Value) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(greater_than):
    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    def __init__(self, upper_bound: Value) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(Constraint):
    """Both ends are in it."""

    def __init__(self, lower_bound: Value, upper_bound: Value) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    """The upper end isn't in it."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value % 1 == 0) & super().check(value)


class multinomial(Constraint):
    """Vectors of counts whose sum is at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


def _is_lower_triangular(value: Tensor) -> Tensor:
    return (value.tril() == value).flatten(-2).all(-1)


def _is_symmetric(value: Tensor) -> Tensor:
    if value.shape[-1] != value.shape[-2]:
        return value.new_zeros(value.shape[:-2], dtype=gw.bool)
    return gw.isclose(value, value.mT, atol=1e-6).flatten(-2).all(-1)


def _is_positive_definite(value: Tensor) -> Tensor:
    holds = _is_symmetric(value)
    return (
        holds & (gw.linalg.cholesky_ex(value.detach())[1] == 0)
        if value.shape[-1] == value.shape[-2]
        else holds
    )


dependent = _Dependent()
real = _Rule("real", lambda x: x == x)
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
boolean = _Rule("boolean", lambda x: (x == 0) | (x == 1), is_discrete=True)
nonnegative_integer = _Rule("nonnegative_integer", lambda x: (x % 1 == 0) & (x >= 0), is_discrete=True)
positive_integer = _Rule("positive_integer", lambda x: (x % 1 == 0) & (x >= 1), is_discrete=True)
one_hot = _Rule("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, is_discrete=True)
simplex = _Rule("simplex", lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < 1e-6), 1)
symmetric = _Rule("symmetric", _is_symmetric, 2)
positive_definite = _Rule("positive_definite", _is_positive_definite, 2)
lower_triangular = _Rule("lower_triangular", _is_lower_triangular, 2)
lower_cholesky = _Rule(
    "lower_cholesky", lambda x: _is_lower_triangular(x) & (x.diagonal(0, -2, -1) > 0).all(-1), 2
)
