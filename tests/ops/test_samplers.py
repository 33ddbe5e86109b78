"""Samplers against the cumulative probabilities that they should have. Every test is seeded."""

import numpy as np
import pytest
import torch

import gradwell as gw

COUNT = 100_000
LARGEST_GAP = 1.95 / COUNT**0.5  # Kolmogorov's statistic exceeds this once in a thousand


@pytest.fixture(autouse=True)
def seeded():
    gw.manual_seed(1)


def assert_counts_follow(samples, distribution, first=0):
    found = np.bincount(samples.long().numpy() - first).cumsum() / COUNT
    expected = distribution.log_prob(torch.arange(len(found)).double()).exp().cumsum(0).numpy()
    assert np.abs(found - expected).max() < LARGEST_GAP


def double(value):
    return torch.tensor(value, dtype=torch.float64)


@pytest.mark.parametrize("rate", [0.0, 0.2, 9.9, 10.0, 3000.0])
def test_poisson(rate):
    assert_counts_follow(gw.poisson(gw.full((COUNT,), rate)), torch.distributions.Poisson(double(rate)))


@pytest.mark.parametrize(("count", "p"), [(1, 0.5), (30, 0.2), (30, 0.9), (21, 0.5), (5000, 0.7), (4, 1.0)])
def test_binomial(count, p):
    samples = gw.binomial(gw.full((COUNT,), float(count)), gw.tensor(p))
    assert_counts_follow(samples, torch.distributions.Binomial(count, double(p)))


def test_geometric():
    samples = gw.empty(COUNT, dtype=gw.int64).geometric_(0.3)
    assert_counts_follow(samples, torch.distributions.Geometric(double(0.3)), first=1)


@pytest.mark.parametrize(("fill", "name"), [("cauchy_", "Cauchy"), ("log_normal_", "LogNormal")])
def test_continuous_fills(fill, name):
    samples = torch.from_numpy(np.sort(getattr(gw.empty(COUNT), fill)(0.5, 2.0).numpy()))
    shares = getattr(torch.distributions, name)(0.5, 2.0).cdf(samples).numpy()
    assert np.abs(shares - np.arange(COUNT) / COUNT).max() < LARGEST_GAP


def test_a_graph_draws_the_counts_that_eager_code_draws():
    rates, captured = gw.arange(40.0), gw.function(gw.poisson)
    expected = [gw.poisson(rates).tolist() for _ in range(2)]
    gw.manual_seed(1)
    assert [captured(rates).tolist() for _ in range(2)] == expected


@pytest.mark.parametrize("bad", [-1.0, float("nan"), float("inf")])
def test_bad_parameters_raise(bad):
    with pytest.raises(RuntimeError, match="rate"):
        gw.poisson(gw.tensor([1.0, bad]))
    with pytest.raises(RuntimeError, match="probabilities"):
        gw.binomial(gw.tensor(50.0), gw.tensor(bad))
