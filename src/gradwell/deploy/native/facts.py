"""What is known of the named sizes on one path through an export's decisions, as ranges of integers.

A range is always true and may be too wide. So a path may survive that no sizes take, which costs only code.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from gradwell.graph.symbols import Number, factors_of, kind_of, lowest

Range = tuple[float, float]  # both ends are in it; each is an int or an infinity

_ANY = -math.inf, math.inf
_ROUNDS = 6  # in which the terms of a sum narrow each other


class _Contradiction(Exception):
    pass


class Facts:
    def __init__(self, given: Mapping[int, tuple[Number, Range]] | None = None) -> None:
        # Both are by serial number, and hold each number, since an equal one made later would get another.
        self._given = dict(given or {})
        self._found: dict[int, tuple[Number, Range]] = {}

    def range(self, number: Any) -> Range:
        """That of a truth is within 0 and 1."""
        if not isinstance(number, Number):
            return number, number
        if number.serial not in self._found:
            given = self._given.get(number.serial, (number, _ANY))[1]
            self._found[number.serial] = number, _shared(self._implied(number), given)
        return self._found[number.serial][1]

    def answer(self, truth: Any) -> bool | None:
        low, high = self.range(truth)
        return bool(low) if low == high else None

    def assuming(self, truth: Any, answer: bool) -> Facts | None:
        """These facts and one more, or None if it contradicts them."""
        facts = Facts(self._given)
        try:
            facts._narrow(truth, (int(answer), int(answer)))
        except _Contradiction:
            return None
        return facts

    def _implied(self, number: Number) -> Range:
        """From the ranges of its parts."""
        if number.terms:
            core, scale, shift = _normalized(number)
            if core is number:
                return lowest(number, self.range), -lowest(-number, self.range)
            return _spanning(*[scale * each + shift for each in self.range(core)])
        if float in map(kind_of, (number, *number.operands)):
            return (0, 1) if kind_of(number) is bool else _ANY
        operation, operands = number.operation, number.operands
        match operation, [*map(self.range, operands)]:
            case "size", _:
                return 1, math.inf
            case "lt" | "le" | "eq", _:
                gap, holds = self.range(operands[1] - operands[0]), _GAPS[operation]
                low, high = _shared(gap, holds)
                return int((low, high) == gap), int(low <= high)
            case "not_", [(low, high)] if kind_of(operands[0]) is bool:
                return 1 - high, 1 - low
            case _, [a, b] if extreme := _extreme_of(number):
                return extreme(a[0], b[0]), extreme(a[1], b[1])
            case "mod", [_, (least, most)] if least > 0:
                return 0, most - 1
            case "floordiv", [(low, high), (least, most)] if 0 <= least <= most > 0:  # by 0, it has no value
                low, high = _spanning(*[_floor(a, b) for a in (low, high) for b in (least or 1, most)])
                return (1 if low < 1 and self.range(operands[0] - operands[1])[0] >= 0 else low), high
            case "abs", _:
                return 0, math.inf
        return (0, 1) if kind_of(number) is bool else _ANY

    def _narrow(self, number: Any, wanted: Range) -> bool:
        """Gives whether that is news."""
        old = self.range(number)
        new = _shared(old, wanted)
        if new[0] > new[1]:
            raise _Contradiction
        if new == old:
            return False
        if number.terms and (parts := _normalized(number))[0] is not number:
            core, scale, shift = parts
            return self._narrow(core, _divided((new[0] - shift, new[1] - shift), scale))
        self._given[number.serial] = number, new
        self._found.clear()
        if number.terms:
            for _ in range(_ROUNDS):
                if not sum(self._narrow_term(number, term, new) for term in number.terms):
                    break
        elif float not in map(kind_of, number.operands):
            self._narrow_operands(number, *new)
        return True

    def _narrow_term(self, total: Number, term: tuple[int, ...], wanted: Range) -> bool:
        assert total.terms
        if not term:
            return False
        factors, coefficient = factors_of(term), total.terms[term]
        if len(total.terms) > 1:
            product = math.prod(factors)
            least, most = self.range(total - coefficient * product)
            return self._narrow(product, _divided((wanted[0] - most, wanted[1] - least), coefficient))
        lows = [self.range(each)[0] for each in factors]
        if min(lows) < 1:
            return False
        highs = [_floor(wanted[1], math.prod(lows) // low) for low in lows]
        return sum(self._narrow(factor, (1, high)) for factor, high in zip(factors, highs)) > 0

    def _narrow_operands(self, number: Number, low: float, high: float) -> None:
        match number.operation, number.operands:
            case "lt" | "le" | "eq" as operation, (a, b) if low:
                self._narrow(b - a, _GAPS[operation])
            case "lt" | "le" as operation, (a, b):
                self._narrow(b - a, (-math.inf, _GAPS[operation][0] - 1))
            case "eq", (a, b):
                least, most = self.range(b - a)
                self._narrow(b - a, (least or 1, most or -1))
            case "not_", (truth,) if kind_of(truth) is bool:
                self._narrow(truth, (1 - high, 1 - low))
            case _, operands if extreme := _extreme_of(number):
                for each in operands:
                    self._narrow(each, (low, math.inf) if extreme is min else (-math.inf, high))
            case "floordiv", (a, int(b)) if not isinstance(b, Number) and b > 0:
                self._narrow(a, (low * b, high * b + b - 1))


_GAPS = {"lt": (1, math.inf), "le": (0, math.inf), "eq": (0, 0)}  # of `b - a`, where the comparison holds


def _extreme_of(number: Number) -> Any:
    """`min` or `max`, if it is one. On truths, `and` and `or` are."""
    on_truths = {"and_": min, "or_": max} if kind_of(number) is bool else {}
    return {"min": min, "max": max, **on_truths}.get(number.operation)


def _normalized(total: Number) -> tuple[Number, int, int]:
    """`total` is `core * scale + shift`. All sums that differ only in those two have one core."""
    assert total.terms
    shift, coefficients = total.terms.get((), 0), [n for term, n in total.terms.items() if term]
    scale = math.gcd(*coefficients) * (1 if coefficients[0] > 0 else -1)
    if (scale, shift) == (1, 0):
        return total, 1, 0
    return (total - shift) // scale, scale, shift


def _shared(a: Range, b: Range) -> Range:
    return max(a[0], b[0]), min(a[1], b[1])


def _spanning(*ends: float) -> Range:
    return min(ends), max(ends)


def _floor(a: float, b: float) -> float:
    """`a // b`, for a positive `b`. Either may be infinite."""
    return a if isinstance(a, float) else int(a // b)


def _divided(product: Range, scale: int) -> Range:
    """The integers whose multiple by `scale` is in the range."""
    low, high = product if scale > 0 else (-product[1], -product[0])
    return -_floor(-low, abs(scale)), _floor(high, abs(scale))
