"""What a capture takes to be true of its named sizes and of the floats that it reads.

Operations are written for plain integers, so they compare sizes freely. What the answer is depends on who
asks:

- Shape rules, and the logic of strides, get the general case: sizes that aren't known to be equal differ, and
  none is 1. That serves every size. To be sure, each rule runs again on the real sizes when a program is
  planned. If a rule fails for want of an equality, that becomes a condition.
- Other operations get the answer for this call, which becomes a condition of the graph.
- The user's own code gets an error, unless it asks about floats alone.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from gradwell.core.layout import Layout
from gradwell.graph.errors import CaptureError, Place, asks_for_user, refusal, users_place
from gradwell.graph.symbols import (
    STRIDE_LOGIC,
    Number,
    compute,
    factors_of,
    identity,
    in_general,
    sorts_in,
    substitute,
    symbols_in,
    terms_of,
)


def concrete(value: Any, values: Mapping[int, Any]) -> Any:
    """A layout, a parameter or a number, with these values for its symbols."""
    if isinstance(value, Number):
        return substitute(value, values)
    if isinstance(value, Layout):
        return value.viewed(concrete(value.shape, values), concrete(value.strides, values))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([concrete(each, values) for each in value])
    return value


def is_symbolic(value: Any) -> bool:
    if isinstance(value, Layout):
        if type(value.numel) is not int or type(value.span) is not int:
            return True
        return not value.numel and is_symbolic(value.shape)  # a size of 0 hides the others from both
    return any(map(is_symbolic, value)) if isinstance(value, tuple) else isinstance(value, Number)


class Assumptions:
    def __init__(self) -> None:
        self.values: dict[int, Any] = {}  # of the sizes and floats in the call that is being captured
        self.conditions: dict[int, tuple[Number, Any]] = {}  # each number must have this value
        self.places: dict[int, Place | None] = {}  # the user's line that led to each condition
        self.rules: dict[Any, tuple[Callable[..., Any], tuple[Any, ...], Any]] = {}  # with what each gave
        self._known: dict[int, Any] = {}  # what follows from the conditions, as substitutions
        self._asked: list[Number] | None = None  # inside a shape rule: the equalities that it was denied

    def decide(self, truth: Number, asker: FrameType | None) -> bool:
        """Without an asker, it is the condition of the user's `if`."""
        if truth.operation == "not_":
            return not self.decide(truth.operands[0], asker)
        _refuse_registers(truth)
        truth = self.simplified(truth)
        if not isinstance(truth, Number):
            return truth
        is_equality, has_sizes = truth.operation == "eq", "size" in sorts_in(truth)
        module = asker.f_globals.get("__name__", "") if asker else ""
        if has_sizes and (self._asked is not None or module in STRIDE_LOGIC):
            if is_equality and self._asked is not None:
                self._asked.append(truth)
            return in_general(truth, self.values)
        if has_sizes and (asker is None or asks_for_user(asker)):
            raise refusal(
                f"this depends on whether {truth!r}, and one graph has to serve every size.",
                "Give that dimension a fixed size in the TensorSpec, or choose with gw.cond. "
                "An `assert` on sizes is checked at each call.",
            )
        if (
            has_sizes
            and is_equality
            and module.startswith("gradwell.")
            and "1" in map(identity, truth.operands)
        ):
            return False  # a short cut for a size of 1, which the general path serves too
        answer = self._in_this_call(truth)
        self._assume(truth, answer)
        return answer

    def pin(self, number: Number) -> Any:
        """The number's value in this call, to which the graph is then limited."""
        _refuse_registers(number)
        number = self.simplified(number)
        value = substitute(number, self.values)
        if isinstance(value, Number):
            raise refusal(
                f"this needs the value of {number!r}, which isn't known until the graph is fed.",
                "Give that dimension a fixed size.",
            )
        if isinstance(number, Number):
            self._assume(number, value)
        return value

    def require_equal(self, first: tuple[Any, ...], second: tuple[Any, ...]) -> None:
        for a, b in zip(first, second):
            if isinstance(equal := self.simplified(a == b), Number):
                self._assume(equal, True)

    def run_rule(self, rule: Callable[..., Any], *arguments: Any) -> Any:
        """What a shape rule gives in general, taking as conditions the equalities that it needs."""
        while True:
            outer, self._asked = self._asked, []
            try:
                result = rule(*arguments)
                break
            except (RuntimeError, ValueError, IndexError) as error:
                # The last that it asked is the likeliest, and two sizes that match are likelier than a 1.
                plausible = [each for each in self._asked[::-1] if self._in_this_call(each)]
                if isinstance(error, CaptureError) or not plausible:
                    raise
                self._assume(min(plausible, key=lambda each: "1" in map(identity, each.operands)), True)
            finally:
                self._asked = outer
        self.rules.setdefault((rule, *map(_key, arguments)), (rule, arguments, result))
        return result

    def broken_condition(self, values: Mapping[int, Any]) -> Number | None:
        """The first condition that these values decide and don't meet."""
        for number, wanted in self.conditions.values():
            if values.keys() >= symbols_in(number).keys():
                try:
                    if identity(substitute(number, values)) != identity(wanted):
                        return number
                except ArithmeticError:
                    return number
        return None

    def check_rules(self, sizes: Mapping[int, int]) -> None:
        """Raise unless each shape rule gives for these sizes the shapes that it gave in general."""
        for rule, arguments, result in self.rules.values():
            if is_symbolic(arguments := concrete(arguments, sizes)):
                continue  # a part of the graph that isn't being run
            wanted, found = _shapes(concrete(result, sizes)), _shapes(rule(*arguments))
            if wanted != found:
                raise RuntimeError(f"These sizes give a shape of {found}, where the graph has {wanted}.")

    def simplified(self, number: Any) -> Any:
        while (simpler := substitute(number, self._known)) is not number and isinstance(simpler, Number):
            number = simpler
        return simpler

    def _in_this_call(self, truth: Number) -> bool:
        answer = substitute(truth, self.values)
        if not isinstance(answer, Number):
            return answer
        return (
            "0" not in map(identity, truth.operands)
            if truth.operation == "eq"
            else in_general(truth, self.values)
        )

    def _assume(self, number: Number, value: Any) -> None:
        self.conditions[number.serial] = number, value
        self.places[number.serial] = users_place()
        self._known[number.serial] = value
        if (
            number.operation == "eq"
            and value
            and not any(isinstance(each, float) for each in number.operands)
        ):
            self._solve(compute("sub", *number.operands))

    def _solve(self, zero: Any) -> None:
        """Where it can be done, express the youngest factor of an integer that is zero by the others."""
        terms = terms_of(zero)
        for term in sorted((term for term in terms if len(term) == 1), reverse=True):
            (factor,), scale = factors_of(term), terms[term]
            rest = zero - scale * factor
            is_apart = factor.serial not in symbols_in(rest) and all(
                term[0] not in each for each in terms_of(rest)
            )
            if is_apart and all(n % scale == 0 for n in terms.values()):
                self._known[factor.serial] = -rest // scale
                return


def _refuse_registers(number: Number) -> None:
    if "register" in sorts_in(number):
        raise refusal(
            "Python needs a number here that is known only when the graph runs, such as a loop's counter.",
            "It can be an argument of gw.print, index a tensor, take part in arithmetic, and be the "
            "condition of an `if` or a `while`. It can't index a list or be a size: stack the list into a "
            "tensor, and mask in place of cutting.",
        )


def _key(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return identity(value) if isinstance(value, Number) else value


def _shapes(result: Any) -> list[Any]:
    return [
        each.shape
        for each in (result if isinstance(result, tuple) else (result,))
        if isinstance(each, Layout)
    ]
