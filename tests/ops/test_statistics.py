"""What `op_db`'s samples lack: ties, zeros, NaN, bad values, and capture."""

import math

import numpy as np
import pytest
import torch

import gradwell as gw
from tests.oracle import assert_matches

TIED = np.random.default_rng(0).integers(-1, 2, (14, 5)).astype("float32")


def on_both(call, *arrays):
    assert_matches(*(call(m, *(m.from_numpy(each.copy()) for each in arrays)) for m in (gw, torch)))


def test_ties_give_pytorchs_indices():
    on_both(lambda m, x: (x.mode(0), x.median(0), x.cummin(0)), TIED)


def test_unique_orders_rows_by_all_their_columns():
    on_both(lambda m, x: m.unique(m.cat([x, x[3:9]]), return_inverse=True, return_counts=True, dim=0), TIED)


def test_isin_finds_infinity_beside_nan():
    candidates = np.array([math.nan, 3, math.inf, math.nan, math.nan, -1, math.nan], "float32")
    values = gw.tensor([math.nan, math.inf, 3, 0, -1, 9])
    assert gw.isin(values, gw.from_numpy(candidates)).tolist() == [False, True, True, False, True, False]


def test_a_histogram_keeps_its_last_edge_and_drops_what_is_outside():
    values = np.array([0, 1, 2, 2, 2.5, -1, math.inf], "float32")
    on_both(lambda m, x: (x.histc(2, 0, 2), x.histogram(2, range=(0.0, 2.0))), values)


def test_products_with_zeros_have_right_first_and_second_derivatives():
    def derivatives(m, product):
        src = m.tensor([[0.0, 2, 3], [0, 0, 5], [0, 0, 0], [2, 3, 4]], requires_grad=True)
        (first,) = m.autograd.grad(product(src).sum(), src, create_graph=True)
        return first, m.autograd.grad((first * m.arange(3)).sum(), src)

    def scattered(src):
        return gw.ones(4, 1).scatter_reduce(1, gw.zeros(4, 3, dtype=gw.int64), src, "prod")

    assert_matches(derivatives(gw, scattered), derivatives(torch, lambda s: s[:, 0] * s[:, 1] * s[:, 2]))


def test_an_excluded_element_takes_no_share_of_a_maximums_gradient():
    src = gw.zeros(2, requires_grad=True)
    gw.zeros(1).scatter_reduce(0, gw.tensor([0, 0]), src, "amax", include_self=False).backward()
    assert src.grad.tolist() == [0.5, 0.5]


def test_writes_in_place_reach_a_transposed_tensor():
    def write(m, x):
        x.T.put_(m.tensor([1, -1, 1]), m.tensor([5.0, 6.0, 7.0]), True)
        x.T.masked_scatter_(x.T < 0, m.arange(70.0))
        return x.scatter_(0, m.tensor([[1], [1]]), 3.0, reduce="multiply")

    on_both(write, TIED)


def test_composites_are_captured():
    def summarise(x):
        filled = x.masked_scatter(x > 0, x.flatten())
        return filled.histc(3), x.mode(0).values, gw.gradient(x, dim=0)[0], gw.nonzero_static(x, size=4)

    x = gw.from_numpy(TIED)
    for captured, eager in zip(gw.function(summarise)(x), summarise(x)):
        assert captured.tolist() == eager.tolist()


def test_a_graph_checks_values_on_every_call():
    quantile = gw.function(lambda x, q: x.quantile(q))
    assert quantile(gw.arange(5.0), gw.tensor(0.5)).item() == 2
    with pytest.raises(RuntimeError, match=r"range \[0, 1\]"):
        quantile(gw.arange(5.0), gw.tensor(1.5))


@pytest.mark.parametrize("name", ["unique", "unique_consecutive", "bincount"])
def test_sizes_that_depend_on_data_are_refused_by_capture(name):
    with pytest.raises(gw.CaptureError, match="depends on data"):
        gw.function(getattr(gw, name))(gw.tensor([1, 1, 2]))


def test_bad_values_are_named():
    with pytest.raises(RuntimeError, match="fewer elements"):
        gw.zeros(3).masked_scatter(gw.tensor(True), gw.ones(2))
    with pytest.raises(RuntimeError, match="must be finite"):
        gw.tensor([1.0, math.nan]).histc()
