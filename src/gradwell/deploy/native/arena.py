"""A memory plan for all sizes.

The ordinary plan, for typical sizes, says which of two buffers that are alive together lies lower. Keeping
that order, each starts above all those below it. Offsets are polynomials, and the larger of two is taken
term by term. That is at least either, and exact where one size scales them all.
"""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

from gradwell.compiler.backend.entry import ALIGNMENT
from gradwell.deploy.native.facts import Facts
from gradwell.graph import ir
from gradwell.graph.memory_plan import Life, find_lives, place_lives
from gradwell.graph.symbols import Polynomial, factors_of, terms_of, typical, unsimplified


@dataclass(frozen=True)
class Arena:
    places: dict[ir.Buffer, tuple[int | None, Any]]  # of each memory: an output or the arena, and an offset
    size: Any


def plan_arena(nodes: list[ir.Node], outputs: list[ir.Buffer], placed: Container[Any], facts: Facts) -> Arena:
    """It is right for the sizes that meet the facts."""
    lives, end = find_lives(nodes, outputs, placed, lambda layout: layout)
    sizes = {life: _padded(life.size, facts) for life in lives.values() if life.output is None}
    models = {life: replace(life, size=max(typical(life.size), 1)) for life in sizes}
    typical_places, _ = place_lives(list(models.values()), end)
    starts: dict[Life, Any] = {}
    tops: dict[Life, Any] = {}
    for life in sorted(sizes, key=lambda life: typical_places[models[life]][1]):
        below = [top for other, top in tops.items() if other.first <= life.last and life.first <= other.last]
        start = _above(below)
        starts[life], tops[life] = _aligned(start), start + sizes[life]
    places = {memory: (life.output, starts.get(life, 0)) for memory, life in lives.items()}
    return Arena(places, _aligned(_above(list(tops.values()))))


def _padded(size: Any, facts: Facts) -> Any:
    """No term of it is negative, and it has room to be moved up to an aligned start."""
    if any(facts.range(factor)[0] < 0 for term in terms_of(size) for factor in factors_of(term)):
        size = unsimplified("max", size, 0)  # as one factor, even where the sum is plainly not negative
    terms = terms_of(size := _above([size]))
    constant = terms.get((), 0)
    return size + -constant % ALIGNMENT + ALIGNMENT * any(n % ALIGNMENT for term, n in terms.items() if term)


def _above(integers: list[Any]) -> Any:
    """At least 0 and each of these, none of whose factors is negative."""
    highest: Polynomial = {}
    for integer in integers:
        for term, coefficient in terms_of(integer).items():
            highest[term] = max(highest.get(term, 0), coefficient)
    return sum(math.prod(factors_of(term), start=n) for term, n in highest.items())


def _aligned(offset: Any) -> Any:
    return (offset + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
