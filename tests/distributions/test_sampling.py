"""Samples follow their distributions, and reparameterised ones have the right gradients."""

import mpmath
import numpy as np
import pytest
import torch

import gradwell as gw
from tests.distributions.cases import CASES, make
from tests.oracle import to_numpy

COUNT = 4000


def largest_gap(first, second):
    """Kolmogorov and Smirnov's statistic."""
    points = np.concatenate([first, second])
    shares = [np.searchsorted(np.sort(each), points, "right") / len(each) for each in (first, second)]
    return np.abs(shares[0] - shares[1]).max()


def assert_alike(ours, theirs):
    """The bound is passed by chance less than once in a million."""
    gw.manual_seed(0)
    torch.manual_seed(0)
    samples = [to_numpy(each.sample((COUNT,))).reshape(COUNT, -1) for each in (ours, theirs)]
    columns = [[*each.T, each[:, 0] - each[:, -1]] for each in samples]
    assert max(largest_gap(*pair) for pair in zip(*columns, strict=True)) < 2.7 * np.sqrt(2 / COUNT)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("name", CASES)
def test_samples_are_distributed_like_pytorchs(name):
    assert_alike(make(gw, name)[0], make(torch, name)[0])


def test_gamma_samples_of_any_shape_are_distributed_like_pytorchs():
    shapes = np.array([0.02, 0.5, 1, 1.01, 30, 1e6])
    assert_alike(*(m.distributions.Gamma(m.tensor(shapes), 1.0) for m in (gw, torch)))


def test_a_gamma_samples_gradient_keeps_its_quantile():
    gw.manual_seed(0)
    shapes = gw.tensor([0.01, 0.3, 1, 2.5, 40, 9000, 11000] * 2, dtype=gw.float64, requires_grad=True)
    values = gw.distributions.Gamma(shapes, 1.0).rsample()
    values.sum().backward()
    with mpmath.workdps(30):
        for a, x, slope in zip(shapes.tolist(), values.tolist(), shapes.grad.tolist()):
            rise = mpmath.diff(lambda a, x=x: mpmath.gammainc(a, 0, x, regularized=True), a)
            density = mpmath.exp((a - 1) * mpmath.log(x) - x - mpmath.loggamma(a))
            assert slope == pytest.approx(float(-rise / density), rel=1e-9 if a < 1e4 else 1e-6, abs=0)


def test_tiny_concentrations_give_corners():
    gw.manual_seed(0)
    shares = gw.distributions.Beta(1e-5, 3e-5).sample((COUNT,))
    assert ((shares > 0) & (shares < 1)).all() and (shares * (1 - shares)).mean() < 1e-3
    assert shares.mean().item() == pytest.approx(0.25, abs=0.03)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "name", ["Normal", "Uniform", "Laplace", "Gumbel", "Exponential", "Gamma", "Beta", "Dirichlet"]
)
def test_the_mean_gradient_of_samples_is_the_gradient_of_the_mean(name):
    gw.manual_seed(0)
    distribution, leaves = make(gw, name)
    got, wanted = (
        gw.autograd.grad(mean[..., 0].sum(), leaves, retain_graph=True, materialize_grads=True)
        for mean in (distribution.rsample((20000,)).mean(0), distribution.mean)
    )
    gw.testing.assert_close(got, wanted, rtol=0.03, atol=0.04)
