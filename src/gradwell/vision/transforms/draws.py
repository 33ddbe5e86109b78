"""Random choices, from Gradwell's default generator. So a seed, a worker and a pipeline each govern them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradwell.core.devices import cpu
from gradwell.core.dtypes import float32
from gradwell.ops.random import rand

Range = tuple[float, float]

_ATTEMPTS = 10  # at a rectangle that fits


def shares(count: int) -> list[float]:
    """Each from 0 up to 1."""
    return rand(count, dtype=float32, device=cpu).tolist()


def happens(p: float) -> bool:
    return shares(1)[0] < p


def between(*ranges: Sequence[float]) -> list[float]:
    return [low + (high - low) * share for (low, high), share in zip(ranges, shares(len(ranges)))]


def below(*counts: int) -> list[int]:
    return [int(count * share) for count, share in zip(counts, shares(len(counts)))]


def order(count: int) -> list[int]:
    return sorted(range(count), key=shares(count).__getitem__)


def rectangles(area: int, scale: Sequence[float], ratio: Sequence[float]) -> Iterator[tuple[int, int]]:
    """A few pairs of sides, with a share `scale` of the area. The first is `ratio` times the second."""
    for _ in range(_ATTEMPTS):
        share, log_ratio = between(scale, [math.log(each) for each in ratio])
        side, stretch = math.sqrt(area * share), math.exp(log_ratio / 2)
        yield round(side * stretch), round(side / stretch)


def checked_chance(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"p is a probability, from 0 to 1, not {p}.")
    return p


def checked_range(name: str, given: Any, least: float = -math.inf, most: float = math.inf) -> Range:
    if np.shape(given) != (2,) or not least <= min(given) <= max(given) <= most:
        limits = "" if least == -math.inf else f" from {least} to {most}"
        raise ValueError(f"{name} is a range of two numbers{limits}, not {given!r}.")
    return float(given[0]), float(given[1])


def positive_range(name: str, given: Any) -> Range:
    if not min(found := checked_range(name, given)) > 0:
        raise ValueError(f"{name} is a range of two positive numbers, not {given!r}.")
    return found


def range_around(
    name: str, given: Any, middle: float = 0, least: float = -math.inf, most: float = math.inf
) -> Range:
    """One number is how far the range reaches to each side."""
    if np.ndim(given):
        return checked_range(name, given, least, most)
    if not 0 <= given <= most - middle:
        raise ValueError(f"As one number, {name} lies between 0 and {most - middle}, and not at {given}.")
    return max(middle - given, least), middle + given
