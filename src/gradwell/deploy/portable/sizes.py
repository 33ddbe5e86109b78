"""What can be proved about sizes, which may be symbols. Where nothing can, callers take a general path."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from gradwell.graph.assumptions import Assumptions
from gradwell.graph.symbols import Number, factors_of, kind_of, lowest, sorts_in, substitute, terms_of


def is_fixed(*sizes: Any) -> bool:
    return not any(isinstance(size, Number) for size in sizes)


def same(a: Any, b: Any) -> bool:
    return a is b or (is_fixed(a, b) and a == b)


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def is_empty(shape: Sequence[Any]) -> bool:
    return any(same(size, 0) for size in shape)


def long_axes(shape: Sequence[Any]) -> list[int]:
    """Those whose size isn't 1."""
    return [axis for axis, size in enumerate(shape) if not same(size, 1)]


def broadcast(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    ndim = max(map(len, shapes))
    columns = zip(*[(1,) * (ndim - len(shape)) + tuple(shape) for shape in shapes])
    return tuple(next((size for size in column if not same(size, 1)), 1) for column in columns)


def quotient(a: Any, b: Any) -> Any:
    """`a / b` if that is always whole, and otherwise None."""
    return a // b if same(a % b, 0) else None


def depends_on_data(number: Any) -> bool:
    return "register" in sorts_in(number)


class Sizes:
    """A frozen graph's assumptions, to which tracing a primitive's definition may add."""

    def __init__(self, assumptions: Assumptions) -> None:
        self.assumptions = copy.copy(assumptions)
        vars(self.assumptions).update({name: copy.copy(each) for name, each in vars(assumptions).items()})

    def plain(self, value: Any) -> Any:
        """A number or a tuple of them, in which sizes that must be equal have one spelling."""
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self.plain, value))
        return self.assumptions.simplified(value) if isinstance(value, Number) else value

    def is_natural(self, gap: Any) -> bool:
        """Whether an integer is certain not to be negative."""
        if is_fixed(gap) or lowest(gap) >= 0:
            return lowest(gap) >= 0
        terms = terms_of(gap)
        scales = {1, *map(abs, terms.values())}
        if any(lowest(gap - scale * fact) >= 0 for fact in self._facts() for scale in scales):
            return True
        for term, scale in terms.items():
            for factor in factors_of(term):
                is_linear = [each for each in terms if factor.serial in each] == [(factor.serial,)]
                if factor.operation in ("min", "max"):
                    cases = [substitute(gap, {factor.serial: each}) for each in factor.operands]
                    either_will_do = is_linear and (scale < 0) == (factor.operation == "min")
                    return (any if either_will_do else all)(map(self.is_natural, cases))
                if factor.operation == "floordiv" and is_linear:
                    whole, part = factor.operands
                    if is_fixed(part) and part > 0:
                        bound = whole if scale < 0 else whole - part + 1
                        return self.is_natural(part * (gap - scale * factor) + scale * bound)
        return False

    def _facts(self) -> Iterator[Any]:
        """Integers that the conditions keep from being negative."""
        for condition, holds in self.assumptions.conditions.values():
            if condition.operation not in ("lt", "le", "eq") or float in map(kind_of, condition.operands):
                continue
            a, b = condition.operands
            if condition.operation != "eq":
                is_strict = int(condition.operation == "lt")
                yield b - a - is_strict if holds else a - b - 1 + is_strict
            elif holds:
                for one, other in ((a, b), (b, a)):
                    if getattr(one, "operation", None) == "min":
                        yield from (each - other for each in one.operands)
