"""The problems of the kernel benchmark, which each contender solves in its own way.

Each maps one float32 array to a result. The gradient is that of the result's sum of squares.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# wave: leapfrog steps of a five-point stencil, from rest, with the border held at zero.
WAVE_SIZE, WAVE_STEPS = 256, 200
COURANT_SQUARED = 0.25

# gravity: the accelerations of equal masses, from all pairs.
BODIES = 4096
MASS, SOFTENING = 1 / BODIES, 0.01

# mpm: a neo-Hookean block on a sticky floor, by the moving-least-squares material point method. It maps the
# first velocities to the last. A particle's mass and volume are 1.
PARTICLES, GRID, MPM_STEPS = 8192, 128, 16
DT, GRAVITY, MU, LAMBDA, FLOOR = 2e-4, 9.8, 100.0, 100.0, 3
LEAST_MASS = 1e-6  # added to each node's, so that an empty one has a velocity


@dataclass(frozen=True)
class Simulation:
    """`forward` and `gradient` take what `put` gives, and have finished their work when they return."""

    put: Callable[[np.ndarray], Any]
    forward: Callable[[Any], Any]
    gradient: Callable[[Any], Any]  # its forward pass included
    get: Callable[[Any], np.ndarray]


def _pulse() -> np.ndarray:
    x, y = np.meshgrid(*[np.linspace(0, 1, WAVE_SIZE)[1:-1]] * 2)
    # The ripple keeps the far field from passing through subnormal numbers, which only some flush to zero.
    return np.pad(
        np.exp(-200 * ((x - 0.4) ** 2 + (y - 0.3) ** 2)) + 0.01 * np.sin(90 * x) * np.sin(70 * y), 1
    )


def _cloud() -> np.ndarray:
    return np.random.default_rng(0).normal(size=(BODIES, 3))


def block() -> np.ndarray:
    """The particles' first positions: two to a cell, in no order."""
    return (np.random.default_rng(0).random((PARTICLES, 2)) / 2 + (0.25, 0.02)).astype(np.float32)


def _swirl() -> np.ndarray:
    return np.sin(25 * block()[:, ::-1]) - (0, 1)


_INPUTS = {"wave": _pulse, "gravity": _cloud, "mpm": _swirl}
WORKLOADS = tuple(_INPUTS)


def input_of(workload: str) -> np.ndarray:
    return np.ascontiguousarray(_INPUTS[workload](), np.float32)
