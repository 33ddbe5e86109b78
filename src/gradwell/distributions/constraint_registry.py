"""Transforms from unconstrained numbers into a constraint's set."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from gradwell.distributions import constraints, transforms
from gradwell.distributions.constraints import Constraint
from gradwell.distributions.transforms import AffineTransform, ComposeTransform, ExpTransform, Transform

Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """Called with a constraint, it gives a transform into that set."""

    def __init__(self) -> None:
        self._factories: dict[Constraint | type, Factory] = {}

    def register(self, constraint: Constraint | type, factory: Factory | None = None) -> Any:
        """Make `factory(constraint)` the transform for a constraint or a class of them. It also decorates."""
        if factory is None:
            return partial(self.register, constraint)
        self._factories[constraint] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        factory = self._factories.get(constraint) or self._factories.get(type(constraint))
        if factory is None:
            raise NotImplementedError(f"No transform into {constraint} is registered.")
        return factory(constraint)


def _above(bounds: Any) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(bounds.lower_bound, 1)])


def _below(bounds: Any) -> Transform:
    return ComposeTransform([ExpTransform(), AffineTransform(bounds.upper_bound, -1)])


def _between(bounds: Any) -> Transform:
    stretch = AffineTransform(bounds.lower_bound, bounds.upper_bound - bounds.lower_bound)
    return ComposeTransform([transforms.SigmoidTransform(), stretch])


def _with_common_entries() -> ConstraintRegistry:
    registry = ConstraintRegistry()
    registry.register(constraints.real, lambda _: transforms.identity_transform)
    registry.register(constraints.greater_than, registry.register(constraints.greater_than_eq, _above))
    registry.register(constraints.less_than, _below)
    registry.register(constraints.interval, registry.register(constraints.half_open_interval, _between))

    @registry.register(constraints.independent)  # type: ignore[untyped-decorator]
    def of_blocks(blocks: Any) -> Transform:
        inner = registry(blocks.base_constraint)
        return transforms.IndependentTransform(inner, blocks.reinterpreted_batch_ndims)

    return registry


biject_to = _with_common_entries()  # its transforms are bijective, and have Jacobians
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())

transform_to = _with_common_entries()  # its transforms need not be, and suit optimisation better
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
