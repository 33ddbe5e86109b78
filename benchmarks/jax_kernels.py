"""The kernel benchmark in JAX: whole arrays, `lax.scan` for time, and one `jax.jit`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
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

# Each run is waited for, so handing it to another thread could only add to its time.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def _simulation(run: Callable[[Array], Array]) -> Simulation:
    forward, gradient = jax.jit(run), jax.jit(jax.grad(lambda x: jnp.square(run(x)).sum()))
    return Simulation(
        jax.device_put,
        lambda x: forward(x).block_until_ready(),
        lambda x: gradient(x).block_until_ready(),
        np.asarray,
    )


def wave() -> Simulation:
    def propagate(states, _):
        before, now = states
        here = now[1:-1, 1:-1]
        around = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:]
        return (now, jnp.pad(2 * here - before[1:-1, 1:-1] + COURANT_SQUARED * (around - 4 * here), 1)), None

    # Two steps at a time leave each state in its own buffer, which saves a copy.
    return _simulation(lambda start: lax.scan(propagate, (start, start), length=WAVE_STEPS, unroll=2)[0][1])


def gravity() -> Simulation:
    def run(x):
        def attract(body):
            apart = [x[:, axis] - body[axis] for axis in range(3)]
            inverse = lax.rsqrt(sum(each * each for each in apart) + SOFTENING)
            return MASS * jnp.stack([(each * inverse**3).sum() for each in apart])

        # Batches that are computed again in the gradient stay in the cache, as all pairs at once would not.
        return lax.map(jax.checkpoint(attract), x, batch_size=128)

    return _simulation(run)


def mpm() -> Simulation:
    offsets, identity = np.indices((3, 3)).reshape(2, 9).T, np.eye(2, dtype=np.float32)

    def product(a, b):
        """Unlike `@`, this fuses with the arithmetic around it."""
        return a[..., :, 0, None] * b[..., None, 0, :] + a[..., :, 1, None] * b[..., None, 1, :]

    def advance(state, _):
        x, v, C, F = state
        base = (x * GRID - 0.5).astype(int)
        fx = x * GRID - base
        w = jnp.stack([0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2], 1)
        weights = (w[:, :, None, 0] * w[:, None, :, 1]).reshape(-1, 9, 1)
        nodes, distances = (base[:, None] + offsets) @ np.array([GRID, 1]), offsets - fx[:, None]

        F = product(identity + DT * C, F)
        volume = F[:, 0, 0] * F[:, 1, 1] - F[:, 0, 1] * F[:, 1, 0]
        stress = MU * (product(F, F.mT) - identity) + LAMBDA * jnp.log(volume)[:, None, None] * identity
        affine = C - DT * 4 * GRID * GRID * stress
        momenta = weights * (v[:, None] + product(distances / GRID, affine.mT))
        deposits = jnp.concatenate([momenta, weights], 2)
        grid = jnp.zeros((GRID * GRID, 3)).at[nodes].add(deposits, mode="promise_in_bounds")

        free = grid[:, :2] / (grid[:, 2:] + LEAST_MASS) - jnp.array([0, DT * GRAVITY])
        velocity = jnp.where(jnp.arange(GRID * GRID)[:, None] % GRID < FLOOR, 0, free)

        shares = weights * velocity.at[nodes].get(mode="promise_in_bounds")
        v, C = shares.sum(1), 4 * GRID * (shares[..., None] * distances[:, :, None]).sum(1)
        return (x + DT * v, v, C, F), None

    def run(v):
        state = block(), v, jnp.zeros((PARTICLES, 2, 2)), jnp.tile(identity, (PARTICLES, 1, 1))
        return lax.scan(jax.checkpoint(advance), state, length=MPM_STEPS)[0][1]

    return _simulation(run)
