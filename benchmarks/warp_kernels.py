"""The kernel benchmark in Warp, with its defaults: no bounds checks. It runs a CPU's kernels on one thread.

The launches are captured once and replayed as a graph. Its gradients allow one write to each element, so
every step has arrays of its own. Without a gradient, the steps reuse a few, which stay in the cache.
"""

from collections.abc import Callable

import warp as wp
from simulations import (
    BODIES,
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
    WAVE_SIZE,
    WAVE_STEPS,
    Simulation,
    block,
)

wp.config.log_level = wp.LOG_WARNING
wp.set_device("cpu")


def _zeros(count: int, shape: int | tuple[int, ...], dtype: type) -> list[wp.array]:
    return [wp.zeros(shape, dtype, requires_grad=True) for _ in range(count)]


def _simulation(source: wp.array, run: Callable[[bool], wp.array]) -> Simulation:
    """`run` computes the result from `source`. Its argument says whether to keep every step."""
    slope = wp.empty_like(source, requires_grad=False)
    with wp.ScopedCapture() as plain:
        result = run(False)
    with wp.ScopedCapture() as differentiated:
        with wp.Tape() as tape:
            kept = run(True)
        wp.map(wp.add, kept, kept, out=kept.grad)  # the gradient of the sum of squares
        tape.backward()
        wp.copy(slope, source.grad)
        tape.zero()

    def forward(_):
        wp.capture_launch(plain.graph)
        return result

    def gradient(_):
        wp.capture_launch(differentiated.graph)
        return slope

    return Simulation(source.assign, forward, gradient, wp.array.numpy)


@wp.kernel
def propagate(before: wp.array2d[float], now: wp.array2d[float], after: wp.array2d[float]):
    i, j = wp.tid()
    here = now[i + 1, j + 1]
    around = now[i, j + 1] + now[i + 2, j + 1] + now[i + 1, j] + now[i + 1, j + 2]
    after[i + 1, j + 1] = 2.0 * here - before[i + 1, j + 1] + COURANT_SQUARED * (around - 4.0 * here)


def wave() -> Simulation:
    source, *u = _zeros(WAVE_STEPS + 1, (WAVE_SIZE, WAVE_SIZE), float)

    def run(keep: bool) -> wp.array:
        before = now = source
        for t in range(WAVE_STEPS):
            after = u[t if keep else t % 3]
            wp.launch(propagate, (WAVE_SIZE - 2, WAVE_SIZE - 2), [before, now], [after])
            before, now = now, after
        return now

    return _simulation(source, run)


@wp.func
def pull(apart: wp.vec3):
    inverse = 1.0 / wp.sqrt(wp.dot(apart, apart) + SOFTENING)
    return apart * (inverse * inverse * inverse)


@wp.kernel
def attract(x: wp.array[wp.vec3], acceleration: wp.array[wp.vec3]):
    i = wp.tid()
    here, total = x[i], wp.vec3()
    for j in range(BODIES):
        total += pull(x[j] - here)
    acceleration[i] = MASS * total


def gravity() -> Simulation:
    x, acceleration = _zeros(2, BODIES, wp.vec3)

    def run(_: bool) -> wp.array:
        wp.launch(attract, BODIES, [x], [acceleration])
        return acceleration

    return _simulation(x, run)


@wp.func
def stencil(position: wp.vec2):
    scaled = position * float(GRID)
    base = wp.vec2i(int(scaled[0] - 0.5), int(scaled[1] - 0.5))
    fx = scaled - wp.vec2(base)
    low, middle, high = wp.vec2(1.5) - fx, fx - wp.vec2(1.0), fx - wp.vec2(0.5)
    w = wp.matrix_from_rows(
        0.5 * wp.cw_mul(low, low), wp.vec2(0.75) - wp.cw_mul(middle, middle), 0.5 * wp.cw_mul(high, high)
    )
    return base, fx, w


@wp.kernel
def particles_to_grid(
    x: wp.array[wp.vec2],
    v: wp.array[wp.vec2],
    C: wp.array[wp.mat22],
    F: wp.array[wp.mat22],
    new_F: wp.array[wp.mat22],
    momentum: wp.array2d[wp.vec2],
    mass: wp.array2d[float],
):
    p = wp.tid()
    base, fx, w = stencil(x[p])
    identity = wp.identity(2, float)
    strain = (identity + DT * C[p]) @ F[p]
    new_F[p] = strain
    stress = (
        MU * (strain @ wp.transpose(strain) - identity) + LAMBDA * wp.log(wp.determinant(strain)) * identity
    )
    affine = C[p] - DT * float(4 * GRID * GRID) * stress
    velocity = v[p]
    for i in range(3):
        for j in range(3):
            distance, weight = (wp.vec2(float(i), float(j)) - fx) / float(GRID), w[i, 0] * w[j, 1]
            momentum[base[0] + i, base[1] + j] += weight * (velocity + affine @ distance)
            mass[base[0] + i, base[1] + j] += weight


@wp.kernel
def update_grid(momentum: wp.array2d[wp.vec2], mass: wp.array2d[float], velocity: wp.array2d[wp.vec2]):
    i, j = wp.tid()
    free = momentum[i, j] / (mass[i, j] + LEAST_MASS) - wp.vec2(0.0, DT * GRAVITY)
    velocity[i, j] = wp.where(j < FLOOR, wp.vec2(), free)


@wp.kernel
def grid_to_particles(
    x: wp.array[wp.vec2],
    velocity: wp.array2d[wp.vec2],
    new_x: wp.array[wp.vec2],
    new_v: wp.array[wp.vec2],
    new_C: wp.array[wp.mat22],
):
    p = wp.tid()
    base, fx, w = stencil(x[p])
    v, C = wp.vec2(), wp.mat22()
    for i in range(3):
        for j in range(3):
            share = w[i, 0] * w[j, 1] * velocity[base[0] + i, base[1] + j]
            v += share
            C += float(4 * GRID) * wp.outer(share, wp.vec2(float(i), float(j)) - fx)
    new_x[p] = x[p] + DT * v
    new_v[p] = v
    new_C[p] = C


def mpm() -> Simulation:
    kinds = wp.vec2, wp.vec2, wp.mat22, wp.mat22
    first, *states = zip(*[_zeros(MPM_STEPS + 1, PARTICLES, kind) for kind in kinds])
    grids = list(zip(*[_zeros(MPM_STEPS, (GRID, GRID), kind) for kind in (wp.vec2, float, wp.vec2)]))
    first[0].assign(block())
    first[3].fill_(wp.mat22(1, 0, 0, 1))

    def run(keep: bool) -> wp.array:
        x, v, C, F = first
        for t in range(MPM_STEPS):
            new_x, new_v, new_C, new_F = states[t if keep else t % 2]
            momentum, mass, velocity = grids[t if keep else 0]
            momentum.zero_()
            mass.zero_()
            wp.launch(particles_to_grid, PARTICLES, [x, v, C, F], [new_F, momentum, mass])
            wp.launch(update_grid, (GRID, GRID), [momentum, mass], [velocity])
            wp.launch(grid_to_particles, PARTICLES, [x, velocity], [new_x, new_v, new_C])
            x, v, C, F = new_x, new_v, new_C, new_F
        return v

    return _simulation(first[1], run)
