"""`nn.init`."""

import numpy as np
import pytest
import torch

import gradwell as gw
from gradwell import nn


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("uniform_", (-1, 3)), ("normal_", (1, 2)), ("trunc_normal_", ()), ("trunc_normal_", (0, 0.02)),
        ("trunc_normal_", (1, 2, 2, 5)), ("constant_", (3,)), ("ones_", ()), ("zeros_", ()),
        ("xavier_uniform_", (2,)), ("xavier_normal_", ()), ("kaiming_uniform_", (1,)),
        ("kaiming_normal_", (0, "fan_out", "tanh")), ("orthogonal_", (2,)),
    ],
)  # fmt: skip
def test_each_has_pytorchs_distribution(name, arguments):
    quantiles = []
    for framework in (gw, torch):
        framework.manual_seed(0)
        weight = framework.nn.Parameter(framework.empty(200, 50, 3, 3))
        assert getattr(framework.nn.init, name)(weight, *arguments) is weight and weight.is_leaf
        quantiles.append(np.quantile(weight.detach().numpy(), np.linspace(0.02, 0.98, 9)))
    np.testing.assert_allclose(*quantiles, atol=0.03 * np.abs(quantiles[1]).max())


@pytest.mark.parametrize(
    "arguments", [("conv2d",), ("tanh",), ("relu",), ("selu",), ("leaky_relu",), ("leaky_relu", 0.3)]
)
def test_gains_are_pytorchs(arguments):
    assert nn.init.calculate_gain(*arguments) == torch.nn.init.calculate_gain(*arguments)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (2, 2, 3)])
def test_orthogonal_has_all_its_singular_values_at_the_gain(shape):
    matrix = nn.init.orthogonal_(gw.empty(shape, dtype=gw.float64), 2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2)


def test_eye_fills_a_view_in_place():
    base = gw.full((4, 3), 7.0)
    nn.init.eye_(base.narrow(0, 1, 2).t())
    assert base.tolist() == [[7, 7, 7], [1, 0, 0], [0, 1, 0], [7, 7, 7]]


@pytest.mark.parametrize(("a", "b"), [(5, 6), (10, 11), (-11, -10)])
def test_trunc_normal_follows_the_density_far_into_a_tail(a, b):
    gw.manual_seed(0)
    draws, grid = nn.init.trunc_normal_(gw.empty(10_000), a=a, b=b).numpy(), np.linspace(a, b, 10_000)
    assert a <= draws.min() and draws.max() <= b
    assert draws.mean() == pytest.approx(np.average(grid, weights=np.exp(-(grid**2) / 2)), abs=0.01)


def test_mistakes_name_the_value():
    with pytest.raises(ValueError, match="gelu"):
        nn.init.calculate_gain("gelu")
    with pytest.raises(ValueError, match="fan_avg"):
        nn.init.kaiming_normal_(gw.empty(2, 2), mode="fan_avg")
    for fill in (nn.init.xavier_uniform_, nn.init.eye_, nn.init.orthogonal_):
        with pytest.raises(ValueError, match=r"\(3,\)"):
            fill(gw.empty(3))
