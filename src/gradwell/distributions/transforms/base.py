"""The base of transforms, and transforms made of others."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import gradwell as gw
from gradwell.core.tensor import Tensor
from gradwell.distributions import constraints
from gradwell.distributions.utils import _sum_rightmost

Shape = Sequence[int]


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first is second or gw.equal(first, second)
    return not isinstance(first, Tensor) and not isinstance(second, Tensor) and first == second


class Transform:
    """A function from `domain` to `codomain`. A subclass defines `_call`, `_inverse` and the Jacobian.

    With `cache_size=1` it remembers its last input and output, so that inverting that output is exact.
    """

    bijective = False
    domain: Any
    codomain: Any
    _settings: tuple[str, ...] | None = None  # the attributes that equal transforms share; None for a user's

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size is 0 or 1, and not {cache_size}.")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = None, None

    def with_cache(self, cache_size: int = 1) -> Self:
        """The same transform with this `cache_size`."""
        if cache_size == self._cache_size:
            return self
        new = copy.copy(self)
        Transform.__init__(new, cache_size)
        return new

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("The events of the domain and the codomain differ. Ask one of those.")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse, which shares the cache."""
        return _Inverse(self)

    @property
    def sign(self) -> Any:
        """1 where a function of numbers rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} has no `sign`.")

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} doesn't define `_call`.")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse.")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of how much volume grows at each event of `x`, whose image is `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no `log_abs_det_jacobian`.")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the output for an input of this shape."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the input for an output of this shape."""
        return shape

    def __eq__(self, other: object) -> bool:
        if (
            self._settings is None
            or type(self) is not type(other)
            or not type(self).__module__.startswith("gradwell.")
        ):
            return self is other
        return all(_same(getattr(self, name), getattr(other, name)) for name in self._settings)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Inverse(Transform):
    _settings = ("inv",)

    def __init__(self, original: Transform) -> None:
        super().__init__()
        self._original, self.bijective = original, original.bijective
        self.domain, self.codomain = original.codomain, original.domain

    def with_cache(self, cache_size: int = 1) -> Any:
        return self._original.with_cache(cache_size).inv

    @property
    def inv(self) -> Transform:
        return self._original

    @property
    def sign(self) -> Any:
        return self._original.sign

    def _call(self, x: Tensor) -> Tensor:
        return self._original._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._original(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._original.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._original.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._original.forward_shape(shape)

    def __repr__(self) -> str:
        return f"{self._original}.inv"


def _widened(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra else constraint


class ComposeTransform(Transform):
    """Its parts, applied in order."""

    _settings = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        # An input's event must be wide enough for each part, after the changes of those before it.
        needed = growth = 0
        for part in parts:
            needed = max(needed, part.domain.event_dim - growth)
            growth += part.codomain.event_dim - part.domain.event_dim
        self.domain = _widened(parts[0].domain, needed) if parts else constraints.real
        self.codomain = _widened(parts[-1].codomain, needed + growth) if parts else constraints.real

    def with_cache(self, cache_size: int = 1) -> Any:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts])

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        events = self.domain.event_dim
        total = x.new_zeros(x.shape[: x.ndim - events])
        for count, part in enumerate(self.parts, 1):
            image, extra = y if count == len(self.parts) else part(x), events - part.domain.event_dim
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, image), extra)
            x, events = image, extra + part.codomain.event_dim
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parts})"


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """Another transform on events of more dimensions, over which its Jacobian is summed."""

    _settings = ("parts", "reinterpreted_batch_ndims")  # type: ignore[assignment]

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = self.parts[0], reinterpreted_batch_ndims
        self.domain = constraints.independent(self.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(self.codomain, reinterpreted_batch_ndims)

    def with_cache(self, cache_size: int = 1) -> Any:
        return IndependentTransform(
            self.base_transform.with_cache(cache_size), self.reinterpreted_batch_ndims
        )
