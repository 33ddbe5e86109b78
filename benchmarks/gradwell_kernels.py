"""The kernel benchmark in Gradwell, with bounds checks on."""

import math
from collections.abc import Callable

from simulations import (
    COURANT_SQUARED,
    DT,
    FLOOR,
    GRAVITY,
    GRID,
    LAMBDA,
    LEAST_MASS,
    MASS,
    MPM_STEPS,
    MU,
    PARTICLES,
    SOFTENING,
    WAVE_STEPS,
    Simulation,
    block,
)

import gradwell as gw


def _simulation(run: Callable[[gw.Tensor], gw.Tensor], captured: bool) -> Simulation:
    def forward(x):
        with gw.no_grad():
            return run(x)

    def gradient(x):
        return gw.autograd.grad(run(x).square().sum(), x)[0]

    steps = map(gw.function, (forward, gradient)) if captured else (forward, gradient)
    return Simulation(lambda array: gw.tensor(array, requires_grad=True), *steps, gw.Tensor.numpy)


@gw.kernel
def propagate(before, now, after):
    for i, j in gw.parallel(now.shape[0] - 2, now.shape[1] - 2):
        here = now[i + 1, j + 1]
        around = now[i, j + 1] + now[i + 2, j + 1] + now[i + 1, j] + now[i + 1, j + 2]
        after[i + 1, j + 1] = 2 * here - before[i + 1, j + 1] + COURANT_SQUARED * (around - 4 * here)


def wave(captured: bool) -> Simulation:
    def run(start):
        before, now, buffers = start, start, [gw.zeros_like(start) for _ in range(3)]
        for t in range(WAVE_STEPS):
            propagate(before, now, buffers[t % 3])
            before, now = now, buffers[t % 3]
        return now

    return _simulation(run, captured)


@gw.kernel
def attract(x, acceleration):
    for i in gw.parallel(len(x)):
        total = gw.vec.zero(3)
        for j in range(len(x)):
            apart = x[j] - x[i]
            inverse = 1 / math.sqrt(apart.dot(apart) + SOFTENING)
            total += apart * (inverse * inverse * inverse)
        acceleration[i] = MASS * total


def gravity(captured: bool) -> Simulation:
    def run(x):
        acceleration = gw.empty_like(x)
        attract(x, acceleration)
        return acceleration

    return _simulation(run, captured)


def stencil(position):
    """The first of a particle's 3 by 3 nodes, its distance from that in cells, and its spline weights."""
    base = (position * GRID - 0.5).int()
    fx = position * GRID - base
    return base, fx, [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]


@gw.kernel
def particles_to_grid(x, v, C, F, new_F, momentum, mass):
    for p in gw.parallel(len(x)):
        base, fx, w = stencil(x[p])
        identity = gw.mat.identity(2)
        strain = (identity + DT * C[p]) @ F[p]
        new_F[p] = strain
        stress = MU * (strain @ strain.T - identity) + LAMBDA * math.log(strain.det()) * identity
        affine = C[p] - DT * 4 * GRID * GRID * stress
        for i in range(3):
            for j in range(3):
                offset, weight = gw.vec(i, j), w[i].x * w[j].y
                momentum[base + offset] += weight * (v[p] + affine @ ((offset - fx) / GRID))
                mass[base + offset] += weight


@gw.kernel
def update_grid(momentum, mass, velocity):
    for i, j in gw.parallel(GRID, GRID):
        free = momentum[i, j] / (mass[i, j] + LEAST_MASS) - gw.vec(0, DT * GRAVITY)
        velocity[i, j] = gw.vec.zero(2) if j < FLOOR else free


@gw.kernel
def grid_to_particles(x, velocity, new_x, new_v, new_C):
    for p in gw.parallel(len(x)):
        base, fx, w = stencil(x[p])
        v, C = gw.vec.zero(2), gw.mat.zero(2)
        for i in range(3):
            for j in range(3):
                offset = gw.vec(i, j)
                share = w[i].x * w[j].y * velocity[base + offset]
                v += share
                C += 4 * GRID * share.outer(offset - fx)
        new_x[p], new_v[p], new_C[p] = x[p] + DT * v, v, C


def mpm(captured: bool) -> Simulation:
    start = gw.tensor(block())

    def run(v):
        x, C, F = start, gw.zeros(PARTICLES, 2, 2), gw.eye(2).repeat(PARTICLES, 1, 1)
        for _ in range(MPM_STEPS):
            new_x, new_v, new_C, new_F = (gw.empty_like(each) for each in (x, v, C, F))
            momentum, mass, velocity = gw.zeros(GRID, GRID, 2), gw.zeros(GRID, GRID), gw.empty(GRID, GRID, 2)
            particles_to_grid(x, v, C, F, new_F, momentum, mass)
            update_grid(momentum, mass, velocity)
            grid_to_particles(x, velocity, new_x, new_v, new_C)
            x, v, C, F = new_x, new_v, new_C, new_F
        return v

    return _simulation(run, captured)
