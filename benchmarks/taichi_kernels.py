"""The kernel benchmark in Taichi, with its defaults: fast maths, and no bounds checks.

Its gradients allow one write to each element, so fields have an axis for time. Without a gradient, the steps
reuse the first few slots of that axis, which stay in the cache.
"""

from collections.abc import Callable

import taichi as ti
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


def _simulation(source: ti.Field, result: ti.Field, run: Callable[[bool], None]) -> Simulation:
    """`run` fills `result` from `source`. Its argument says whether to keep every step."""
    loss = ti.field(ti.f32, (), needs_grad=True)

    @ti.kernel
    def sum_squares():
        for at in ti.grouped(result):
            if ti.static(isinstance(result, ti.ScalarField)):
                loss[None] += result[at] ** 2
            else:
                loss[None] += result[at].norm_sqr()

    def forward(_):
        run(False)
        ti.sync()
        return result

    def gradient(_):
        with ti.ad.Tape(loss):
            run(True)
            sum_squares()
        ti.sync()
        return source.grad

    return Simulation(source.from_numpy, forward, gradient, lambda field: field.to_numpy())


def wave(threads: int) -> Simulation:
    ti.init(ti.cpu, cpu_max_num_threads=threads)
    n = WAVE_SIZE
    source, result = (ti.field(ti.f32, (n, n), needs_grad=True) for _ in range(2))
    u = ti.field(ti.f32, (WAVE_STEPS + 1, n, n), needs_grad=True)

    @ti.kernel
    def begin():
        for i, j in source:
            u[0, i, j] = source[i, j]

    @ti.kernel
    def propagate(before: int, now: int, after: int):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                here = u[now, i, j]
                around = u[now, i - 1, j] + u[now, i + 1, j] + u[now, i, j - 1] + u[now, i, j + 1]
                u[after, i, j] = 2 * here - u[before, i, j] + COURANT_SQUARED * (around - 4 * here)

    @ti.kernel
    def end(last: int):
        for i, j in result:
            result[i, j] = u[last, i, j]

    def run(keep: bool) -> None:
        before = now = 0
        begin()
        for t in range(WAVE_STEPS):
            after = 1 + (t if keep else t % 3)
            propagate(before, now, after)
            before, now = now, after
        end(now)

    return _simulation(source, result, run)


def gravity(threads: int) -> Simulation:
    ti.init(ti.cpu, cpu_max_num_threads=threads)
    x, acceleration = (ti.Vector.field(3, ti.f32, BODIES, needs_grad=True) for _ in range(2))

    @ti.func
    def pull(i, j):
        apart = x[j] - x[i]
        inverse = ti.rsqrt(apart.norm_sqr() + SOFTENING)
        return apart * (inverse * inverse * inverse)

    @ti.kernel
    def attract():
        for i in x:
            total = ti.Vector.zero(ti.f32, 3)
            for j in range(BODIES):
                total += pull(i, j)
            acceleration[i] = MASS * total

    # Taichi 1.7.4's gradient of `attract` ends the process, so it is taken of this twin, with no carried sum.
    @ti.kernel
    def accumulate():
        for i in x:
            for j in range(BODIES):
                acceleration[i] += MASS * pull(i, j)

    @ti.ad.grad_replaced
    def run(_: bool) -> None:
        attract()

    @ti.ad.grad_for(run)
    def run_backward(_: bool) -> None:
        accumulate.grad()

    return _simulation(x, acceleration, run)


@ti.func
def stencil(position):
    base = ti.cast(position * GRID - 0.5, ti.i32)
    fx = position * GRID - base
    return base, fx, ti.Matrix.rows([0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2])


def mpm(threads: int) -> Simulation:
    ti.init(ti.cpu, cpu_max_num_threads=threads)
    history, grids = (MPM_STEPS + 1, PARTICLES), (MPM_STEPS, GRID, GRID)
    start = ti.Vector.field(2, ti.f32, PARTICLES)
    source, result = (ti.Vector.field(2, ti.f32, PARTICLES, needs_grad=True) for _ in range(2))
    x, v = (ti.Vector.field(2, ti.f32, history, needs_grad=True) for _ in range(2))
    C, F = (ti.Matrix.field(2, 2, ti.f32, history, needs_grad=True) for _ in range(2))
    momentum, velocity = (ti.Vector.field(2, ti.f32, grids, needs_grad=True) for _ in range(2))
    mass = ti.field(ti.f32, grids, needs_grad=True)

    @ti.kernel
    def begin():
        for p in start:
            x[0, p], v[0, p] = start[p], source[p]
            C[0, p], F[0, p] = ti.Matrix.zero(ti.f32, 2, 2), ti.Matrix.identity(ti.f32, 2)

    @ti.kernel
    def clear_grid(g: int):
        for i, j in ti.ndrange(GRID, GRID):
            momentum[g, i, j], mass[g, i, j] = [0, 0], 0

    @ti.kernel
    def particles_to_grid(now: int, after: int, g: int):
        for p in range(PARTICLES):
            base, fx, w = stencil(x[now, p])
            identity = ti.Matrix.identity(ti.f32, 2)
            strain = (identity + DT * C[now, p]) @ F[now, p]
            F[after, p] = strain
            stress = MU * (strain @ strain.transpose() - identity)
            stress += LAMBDA * ti.log(strain.determinant()) * identity
            affine = C[now, p] - DT * 4 * GRID * GRID * stress
            for i, j in ti.static(ti.ndrange(3, 3)):
                offset, weight = ti.Vector([i, j]), w[i, 0] * w[j, 1]
                momentum[g, base + offset] += weight * (v[now, p] + affine @ ((offset - fx) / GRID))
                mass[g, base + offset] += weight

    @ti.kernel
    def update_grid(g: int):
        for i, j in ti.ndrange(GRID, GRID):
            free = momentum[g, i, j] / (mass[g, i, j] + LEAST_MASS) - ti.Vector([0, DT * GRAVITY])
            velocity[g, i, j] = ti.select(j < FLOOR, 0.0, free)

    @ti.kernel
    def grid_to_particles(now: int, after: int, g: int):
        for p in range(PARTICLES):
            base, fx, w = stencil(x[now, p])
            new_v, new_C = ti.Vector.zero(ti.f32, 2), ti.Matrix.zero(ti.f32, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                offset = ti.Vector([i, j])
                share = w[i, 0] * w[j, 1] * velocity[g, base + offset]
                new_v += share
                new_C += 4 * GRID * share.outer_product(offset - fx)
            x[after, p], v[after, p], C[after, p] = x[now, p] + DT * new_v, new_v, new_C

    @ti.kernel
    def end(last: int):
        for p in result:
            result[p] = v[last, p]

    clear = ti.ad.no_grad(clear_grid)

    def run(keep: bool) -> None:
        slots = MPM_STEPS + 1 if keep else 2
        begin()
        for t in range(MPM_STEPS):
            now, after, g = t % slots, (t + 1) % slots, t if keep else 0
            clear(g)
            particles_to_grid(now, after, g)
            update_grid(g)
            grid_to_particles(now, after, g)
        end(MPM_STEPS % slots)

    start.from_numpy(block())
    return _simulation(source, result, run)
