"""A line search for the strong Wolfe conditions: Nocedal and Wright's algorithms 3.5 and 3.6.

Its safeguards have PyTorch's values, so that both try the same steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from gradwell.core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9  # the conditions' two constants
_SHORTEST = 1e-9  # a bracket whose ends are closer than this in every parameter is a point


class Trial(NamedTuple):
    """The function at some distance along the line."""

    distance: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Where the cubic through two trials is least, kept within bounds. Failing that, their middle."""
    left, right = (a, b) if a.distance <= b.distance else (b, a)
    width = right.distance - left.distance
    bend = left.slope + right.slope - 3 * (right.loss - left.loss) / width if width else math.nan
    discriminant = bend * bend - left.slope * right.slope
    if 0 <= discriminant < math.inf:
        root = math.sqrt(discriminant)
        if divisor := right.slope - left.slope + 2 * root:
            return min(max(right.distance - width * (right.slope + root - bend) / divisor, low), high)
    return (low + high) / 2


def strong_wolfe(
    attempt: Callable[[float], Trial], start: Trial, distance: float, reach: float, retries: int
) -> Trial:
    """The best of at most `1 + retries` attempts. `reach` is the direction's largest element in size."""

    def is_too_high(trial: Trial) -> bool:
        return not trial.loss <= start.loss + _DECREASE * trial.distance * start.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    # Go outwards until a minimum lies between the last two trials.
    last, trial, used = start, attempt(distance), 0
    while used < retries:
        if is_too_high(trial) or (used > 1 and trial.loss >= last.loss):
            break
        if is_flat(trial):
            return trial
        if trial.slope >= 0:
            break
        nearest = trial.distance + 0.01 * (trial.distance - last.distance)
        last, trial = trial, attempt(_cubic_minimum(last, trial, nearest, 10 * trial.distance))
        used += 1
    else:
        last = start

    # Close in on it. A second guess in a row near an end is moved a tenth of the way inwards.
    best, other = (trial, last) if trial.loss < last.loss else (last, trial)
    was_near_end = False
    for _ in range(used, retries):
        low, high = sorted((best.distance, other.distance))
        if (high - low) * reach < _SHORTEST:
            break
        distance, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        is_near_end = min(high - distance, distance - low) < margin
        if is_near_end and (was_near_end or distance in (low, high)):
            distance, is_near_end = high - margin if high - distance < distance - low else low + margin, False
        trial, was_near_end = attempt(distance), is_near_end
        if is_too_high(trial) or trial.loss >= best.loss:
            best, other = (trial, best) if trial.loss < best.loss else (best, trial)
        elif is_flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.distance - best.distance) >= 0 else other
    return best
