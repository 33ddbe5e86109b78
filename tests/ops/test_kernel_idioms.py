"""Kernels as people write them for NumPy, Numba and Taichi, against the same code as plain Python."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest

import gradwell as gw


def iterables(x, out, n):
    for at, (value, back) in enumerate(zip(x, reversed(range(1, 20, n))), n):
        out[0] += at * value * back
    for value in reversed(x):
        if value > 0.8:
            break
        out[1] = 2 * out[1] + value
    for i, j, k in itertools.product(range(n), [-1, 2], range(5, n, -1)):
        out[2] = 0.9 * out[2] + x[i] * j + k
    for i, j in itertools.product((0, 1), repeat=2):
        out[3] = 2 * out[3] + x[i] * j
    for i in reversed(range(3, 20_000)):
        out[4] = 0.5 * out[4] + i
    for i, j in np.ndindex(3, 30):
        out[4] = 0.9 * out[4] + x[i] * j


class Hit(NamedTuple):
    distance: float
    index: int


def bounded(value, limit=0.5):
    if value > limit:
        return limit, 1
    return value, 0


LOOSE = functools.partial(bounded, limit=0.7)


def statements(x, out, n):
    best, size = Hit(math.inf, -1), x[0] + n
    for i in range(n):
        if (distance := abs(x[i] - 0.3)) < best.distance:
            best = best._replace(distance=distance, index=i)
    while (half := size / 2) > 0.1:
        size = half
    first, *middle, last = *bounded(x[0]), *LOOSE(x[1]), half
    out[0], out[1], out[2], out[3] = best.distance * best.index, first, sum(middle), last


def functions(x, out, n):
    out[0] = np.sqrt(x[0]) + np.arctan2(x[1], n) + np.maximum(x[2], 0.5) + np.abs(-x[3]) + np.floor(9 * x[0])
    out[1] = np.sign(x[0] - 0.5) * x[1] + math.dist((x[0], x[1]), (x[2], 1)) + math.factorial(4)
    out[2] = (
        math.isclose(x[0], x[0] + 1e-12) + 2 * math.isclose(x[0], x[1]) + 4 * math.isclose(x[0], math.inf)
    )
    out[3] = math.gcd(-18, 4 * n) + 100 * math.isqrt(n * n - 1) + 1000 * math.isqrt(2**62 + n) % 7


@pytest.mark.parametrize("body", [iterables, statements, functions])
def test_an_idiom_gives_what_python_gives_and_has_its_gradient(body, monkeypatch):
    kernel, x = gw.kernel(body), np.random.default_rng(1).random(7)

    def run(x, n=3):
        kernel(x, out := gw.zeros(5, dtype=gw.float64), n)
        return out

    assert gw.autograd.gradcheck(run, (gw.tensor(x, requires_grad=True),))
    for setting, n in itertools.product("01", (1, 3, 6)):
        monkeypatch.setenv("GRADWELL_INTERPRET", setting)
        body(x.tolist(), expected := [0.0] * 5, n)
        np.testing.assert_allclose(run(x, n).numpy(), expected, rtol=1e-13)


def test_another_numpy_function_in_a_variable_compiles_again():
    @gw.kernel
    def apply(function, x):
        x[0] = function(x[0])

    for function in np.sin, np.cos:
        apply(function, x := np.ones(1))
        assert x[0] == pytest.approx(function(1.0), rel=1e-15)


CELLS, DT = 8, 1e-2


@gw.kernel
def material_step(x, v, affine, strain, momentum, mass):
    for p in gw.parallel(len(x)):
        base = (x[p] * CELLS - 0.5).int()
        fx = x[p] * CELLS - base
        w = [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]
        u, sigma, turn = ((gw.mat.identity(2) + DT * affine[p]) @ strain[p]).svd()
        strain[p] = f = u @ gw.mat.diag(sigma.clamp(0.9, 1.1)) @ turn.T
        stress = (f - u @ turn.T) @ f.T + gw.mat.identity(2) * f.det() * (f.det() - 1)
        for i, j in itertools.product(range(3), repeat=2):
            offset, weight = gw.vec(i, j), w[i].x * w[j].y
            momentum[base + offset] += weight * (v[p] + (affine[p] - stress) @ (offset - fx))
            mass[base + offset] += weight
    for cell in gw.parallel(*mass.shape):
        if mass[cell] > 0:
            speed = momentum[cell] / mass[cell] - gw.vec(0, 9.8 * DT)
            momentum[cell] = speed.where((gw.vec(cell) >= 3) | (speed > 0), 0)


def test_a_material_point_step_runs_as_plain_python_and_has_its_gradient_from_rest(monkeypatch):
    random = np.random.default_rng(0)
    x, v = random.uniform(0.3, 0.5, (3, 2)), random.normal(size=(3, 2))
    affine, strain = random.normal(size=(2, 3, 2, 2)) * [[[[0]], [[1]], [[1]]]]
    inputs = [gw.tensor(each, requires_grad=True) for each in (x, v, affine, np.eye(2) + 0.2 * strain)]

    def run(x, v, affine, strain):
        momentum, mass = x.new_zeros(CELLS, CELLS, 2), x.new_zeros(CELLS, CELLS)
        material_step(x, v, affine, strain := strain.clone(), momentum, mass)
        return gw.cat([momentum[1:6, 1:6].flatten(), strain.flatten()])

    assert gw.autograd.gradcheck(run, inputs)
    compiled = run(*inputs).detach().numpy()
    monkeypatch.setenv("GRADWELL_INTERPRET", "1")
    np.testing.assert_allclose(run(*inputs).detach().numpy(), compiled, atol=1e-13)
