"""Works out how the iterations of a parallel loop that add into one array can be spread over threads.

- Each iteration has elements of its own: they add in place.
- Only near iterations meet, as in the gradient of a stencil: even chunks add in place, and then odd ones.
- Any may meet: each chunk adds into a copy. No iteration may then look at what it has added.

A loop over several axes has one index, which `//` and `%` take apart. Those parts are its digits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gradwell.compiler import ir
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.affine import Affine, Integers
from gradwell.compiler.passes.nesting import Nesting

_STEEPEST = 1 << 24  # a greater slope is a hash's, whose products wrap around 64 bits and then meet anywhere


@dataclass(frozen=True)
class Band:
    """Along one axis, every index is `slope * digit`, give or take `spread`, and perhaps wrapped around."""

    digit: Value  # the loop's index, or a part of it where it counts several axes
    divisors: tuple[Value, ...] | None  # the digit is the index divided by these, if it is the leading one
    slope: int
    spread: int
    size: Value
    periods: tuple[Value, ...]  # that the indices wrap around at, if they may


@dataclass
class Sharing:
    bands: list[Band] = field(default_factory=list)
    copied: dict[Value, list[ir.Locate]] = field(default_factory=dict)  # with the places that are added into


def find_sharing(loop: ir.For, integers: Integers) -> Sharing | None:
    """None if the loop has to stay on one thread."""
    statements, inner, sharing = list(ir.walk(loop.body)), ir.defined_in(loop.body), Sharing()
    if any(isinstance(each, ir.Invoke) for each in statements):
        return None  # for all that can be seen from here
    by_buffer: dict[Value, list[ir.Accumulate]] = defaultdict(list)
    for each in statements:
        if isinstance(each, ir.Accumulate):
            by_buffer[each.buffer].append(each)
    for buffer, adds in by_buffer.items():
        if buffer in inner:
            return None
        # Two accumulations can meet even if each is distinct: `a[i, j]` and `a[j, i]`.
        if all(each.distinct and each.offset is adds[0].offset for each in adds):
            continue
        places = [place for each in adds if (place := integers.place_of(each))]
        if len(places) < len(adds) or any({*p.shape, *p.strides, p.start} & inner for p in places):
            return None
        index = loop.body.parameters[0]
        bands = list(_find_bands(index, inner, places, integers))
        exact = {each.digit for each in bands if not each.spread and not each.periods}
        if _determines(index, exact, integers):
            continue
        if leading := [each for each in bands if each.divisors is not None]:
            sharing.bands.append(leading[0])
            continue
        nesting = Nesting(loop.body)
        others = (each for each in statements if isinstance(each, ir.Load | ir.Store))
        if any(each.buffer is buffer and nesting.may_follow(each, adds) for each in others):
            return None
        sharing.copied[buffer] = places
    return sharing


def _parts(whole: Value, integers: Integers) -> Iterator[tuple[str, Value, Value]]:
    """The quotients and remainders of a value: each with its operation and its divisor."""
    for value in integers.definitions:
        name, operands = integers.operation(value)
        if name in ("floordiv", "mod") and operands[0] is whole:
            yield name, value, operands[1]


def _determines(index: Value, digits: set[Value], integers: Integers) -> bool:
    """Whether two values of the index always differ in one of these digits."""
    if index in digits:
        return True
    found = {(name, by) for name, part, by in _parts(index, integers) if _determines(part, digits, integers)}
    return any(("mod", by) in found for name, by in found if name == "floordiv")


def _digits(
    index: Value, inner: set[Value], integers: Integers, divisors: tuple[Value, ...] | None = ()
) -> Iterator[tuple[Value, tuple[Value, ...] | None]]:
    """The index and its parts, each with its `Band.divisors`."""
    yield index, divisors
    for name, part, by in _parts(index, integers):
        if by not in inner and integers.is_natural(index):
            leads = name == "floordiv" and divisors is not None
            yield from _digits(part, inner, integers, (*(divisors or ()), by) if leads else None)


def _find_bands(
    index: Value, inner: set[Value], places: Sequence[ir.Locate], integers: Integers
) -> Iterator[Band]:
    for digit, divisors in _digits(index, inner, integers):
        for axis, size in enumerate(places[0].shape):
            periods, ends = list[Value](), list[Affine | None]()
            for place in places:
                position = place.indices[axis]
                name, operands = integers.operation(position)
                if name == "mod" and position is not digit and operands[1] not in inner:
                    position = operands[0]
                    periods.append(operands[1])
                if not integers.is_natural(position):  # a negative index counts from the end
                    periods.append(size)
                ends += integers.range_of(position, inner - {digit}) or [None]
            first = ends[0]
            if first and digit in first.terms and all(each and each.terms == first.terms for each in ends):
                constants = [each.constant for each in ends if each]
                slope = abs(first.terms[digit])
                spread = (max(constants) - min(constants)) // slope
                if slope <= _STEEPEST:
                    yield Band(digit, divisors, slope, spread, size, (*dict.fromkeys(periods),))
