"""`and`, `or`, `not`, comparisons and conditional expressions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from gradwell.core.shapes import Symbolic
from gradwell.core.tensor import Tensor
from gradwell.graph import control
from gradwell.graph.errors import refusal
from gradwell.graph.rewriting.branches import join
from gradwell.graph.rewriting.exits import Exit
from gradwell.graph.rewriting.frames import Frame

Operand = Callable[[], Any]
Decide = Callable[[Any], Any]  # `control.truth` or `claim`


def claim(value: Any) -> Any:
    """Like `truth`, but a comparison of named sizes stays open."""
    if not isinstance(value, Symbolic):
        return control.truth(value)
    return value if isinstance(value, bool) else operator.ne(value, 0)


def negation(decide: Decide, value: Any) -> Any:
    decided = decide(value)
    return not decided if type(decided) is bool else ~decided


def select(frame: Frame, condition: Any, then: Operand, otherwise: Operand) -> Operand:
    """What to call for `then() if condition else otherwise()`."""
    if type(condition) is bool:
        return then if condition else otherwise
    sides = (lambda: Exit({"next": True}, then()), lambda: Exit({"next": True}, otherwise()))
    return lambda: join(frame, condition, *sides, frozenset(frame.cells)).value


def short_circuit(frame: Frame, decide: Decide, is_and: bool, left: Any, right: Operand) -> Any:
    """`left and right()`, or `left or right()`."""
    decided = decide(left)
    combine = operator.and_ if is_and else operator.or_
    if type(decided) is bool:
        return right() if decided is is_and else left
    if not control.is_dynamic(decided):
        return combine(decided, right())

    def second() -> Any:
        # A tensor's truth and a Python bool have no common form, so the result takes that of the left.
        value = right()
        if _is_mask(left) and isinstance(value, bool):
            return combine(left, value)
        return decide(value) if isinstance(left, bool) and _is_mask(value) else value

    sides = (second, lambda: left) if is_and else (lambda: left, second)
    return select(frame, decided, *sides)()


def _is_mask(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype.name == "bool" and value.numel() == 1


def _is(left: Any, right: Any) -> Any:
    """`flag is True` must also hold of a flag that has become symbolic."""
    both_bools = isinstance(left, bool) and isinstance(right, bool)
    return left == right if both_bools else left is right


def _is_in(left: Any, right: Any) -> Any:
    """Python's own `in` would ask for the truth of a symbolic answer."""
    if isinstance(right, Tensor):
        return right.__contains__(left)
    if isinstance(left, Symbolic) and isinstance(right, tuple | list | set | range):
        return functools.reduce(operator.or_, [claim(left == item) for item in right], False)
    return left in right


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": _is,
    "IsNot": lambda left, right: negation(claim, _is(left, right)),
    "In": _is_in,
    "NotIn": lambda left, right: negation(claim, _is_in(left, right)),
}


def compare(frame: Frame, decide: Decide, left: Any, *links: tuple[str, Operand]) -> Any:
    """`left < middle() <= right()`, with each operator named as in `ast`."""
    (name, operand), *rest = links
    right = operand()
    result = _COMPARISONS[name](left, right)
    if not rest:
        return result
    return short_circuit(frame, decide, True, result, lambda: compare(frame, decide, right, *rest))


def static_filter(condition: Any) -> bool:
    if type(condition) is not bool:
        raise refusal(
            "a tensor's value decides which items this comprehension keeps, and so how many there are.",
            "Keep every item, and mask those that you don't want with `gw.where`.",
        )
    return condition
