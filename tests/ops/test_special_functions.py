"""The special functions against mpmath in float64, and against PyTorch at the edges of their domains."""

import math

import mpmath
import numpy as np
import pytest
import torch

import gradwell as gw
from tests.oracle import assert_matches

POSITIVE = [1e-200, 1e-9, 0.3, 0.999, 1.5, 2.001, 9.99, 10.0, 19.9, 20.1, 26.0, 170.5]
SIGNED = [*POSITIVE, -1e-9, -0.5, -2.7, -10.25, -33.3]
EDGES = [0.0, -0.0, 1.0, 2.0, -1.0, 1e-42, -1e-42, 3e38, math.inf, -math.inf, math.nan]


def upper_share(a, x):
    return mpmath.gammainc(a, x, mpmath.inf, regularized=True)


SHAPES_AND_POINTS = [(a, a + z * a**0.5) for a in (0.5, 7.0, 300.0, 9e3, 2e4) for z in (-0.6, 0.0, 1.0, 6.0)]

# For each function: its exact twin, its arguments, and the absolute error that it may have near a root.
EXACT = {
    "gammaln": (lambda x: mpmath.log(abs(mpmath.gamma(x))), [SIGNED], 2e-14),
    "digamma": (mpmath.digamma, [SIGNED], 2e-14),
    "zeta": (mpmath.zeta, [[1.01, 2.0, 3.0, 4.0, 7.5, 40.0], [1.0, 0.01, -2.3, -40.5, 12.0, 3.0]], 0),
    "gammaincc": (upper_share, list(zip(*SHAPES_AND_POINTS)), 0),
    "i0": (lambda x: mpmath.besseli(0, x), [SIGNED], 0),
    "i1e": (lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), [SIGNED], 0),
    "log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)), [[-500.0, -36.0, -35.0, -1.1, -0.9, 0.0, 6.0]], 0),
}


@pytest.mark.parametrize("name", EXACT)
def test_float64_values_match_mpmath(name):
    exact, columns, absolute = EXACT[name]
    with mpmath.workdps(40):
        expected = [float(mpmath.re(exact(*map(mpmath.mpf, point)))) for point in zip(*columns)]
    actual = getattr(gw.special, name)(*(gw.tensor(each, dtype=gw.float64) for each in columns))
    np.testing.assert_allclose(actual.numpy(), expected, 1e-10 if name == "gammaincc" else 1e-12, absolute)


def test_ndtri_inverts_ndtr_far_into_the_tail():
    x = gw.tensor([-37.0, -10.0, -3.2, -3.0, -0.5, 2.0], dtype=gw.float64)
    np.testing.assert_allclose(gw.special.ndtri(gw.special.ndtr(x)).numpy(), x.numpy(), 1e-12)


@pytest.mark.parametrize("name", ["lgamma", "digamma", "frexp", "signbit"])
def test_edges_of_one_operand_match_pytorch(name):
    assert_matches(*(getattr(m, name)(m.tensor(EDGES)) for m in (gw, torch)))


@pytest.mark.parametrize("name", ["nextafter", "fmax", "heaviside"])
def test_edges_of_two_operands_match_pytorch_exactly(name):
    ours, theirs = (getattr(m, name)(m.tensor(EDGES)[:, None], m.tensor(EDGES)) for m in (gw, torch))
    np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


def test_incomplete_gamma_at_the_ends_of_its_domain_matches_pytorch():
    ends = [-1.0, 0.0, 2.0, math.inf]
    assert_matches(*(m.igamma(m.tensor(ends)[:, None], m.tensor(ends)) for m in (gw, torch)))


def test_zeta_of_an_infinite_power_keeps_only_a_base_of_one():
    assert gw.special.zeta(math.inf, gw.tensor([0.5, 1, 2], dtype=gw.float64)).tolist() == [math.inf, 1, 0]


def test_ldexp_undoes_frexp_where_the_power_of_two_is_out_of_range():
    x = gw.tensor(EDGES)
    np.testing.assert_array_equal(gw.ldexp(*x.frexp()).numpy(), x.numpy())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_nextafter_steps_by_the_spacing_of_a_half_dtype(dtype):
    def neighbours(m):
        x = m.tensor([0.0, 1.0, -2.5, 1e-7, math.inf, math.nan]).to(getattr(m, dtype))
        return m.nextafter(x[:, None], x).float().numpy()

    np.testing.assert_array_equal(neighbours(gw), neighbours(torch))
