"""What the optimiser does for inference: batch norms as epilogues, and filters that are packed once."""

import numpy as np
import pytest

import gradwell as gw
import gradwell.nn.functional as F
from gradwell.compiler.target import host_targets
from gradwell.runtime.targets import use_target
from tests.graph.compare import check
from tests.graph.test_optimizer import checked, constant, optimized, seeded  # noqa: F401

FORMATS = [gw.contiguous_format, gw.channels_last]


def statistics(channels):
    return gw.randn(channels), gw.rand(channels) + 0.5, gw.randn(channels), gw.randn(channels)


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("shape", [(2, 3, 5, 6), (2, 40, 20, 21), (3, 40, 1, 1), (1, 3, 3, 700)])
@pytest.mark.parametrize("is_affine", [True, False])
def test_a_batch_norm_with_given_statistics_is_an_epilogue(shape, memory_format, is_affine):
    def function(x, w, mean, variance, *affine):
        return F.batch_norm(F.conv2d(x, w, padding=1), mean, variance, *affine).relu()

    x, w = gw.randn(shape).contiguous(memory_format=memory_format), gw.randn(70, shape[1], 3, 3) / 50
    graph = checked(function, x, w, *statistics(70)[: 4 if is_affine else 2])
    assert graph.kernels() == ["norm_coefficients", "conv2d+batch_norm+relu"]


def test_a_frozen_batch_norm_keeps_its_gradients():
    mean, variance, *affine = statistics(5)

    def function(x, w, weight, bias):
        return F.batch_norm(F.conv2d(x, w), mean, variance, weight, bias).relu()

    check(function, [each.requires_grad_() for each in (gw.randn(2, 3, 5, 6), gw.randn(5, 3, 3, 3), *affine)])


PACKED = {
    "few channels": ((2, 3, 20, 21), (40, 3, 7, 7), {"stride": 2, "padding": 3}),
    "ragged blocks": ((1, 150, 5, 4), (37, 150, 3, 3), {"padding": 1}),
    "Winograd": ((2, 150, 20, 21), (37, 150, 3, 3), {"padding": 1}),
    "Winograd with shared filters": ((9, 20, 20, 21), (70, 20, 3, 3), {}),
    "one tap": ((2, 600, 5, 4), (33, 600, 1, 1), {"stride": 2}),
    "groups": ((2, 140, 20, 21), (70, 70, 3, 3), {"groups": 2}),
    "dilated groups": ((2, 140, 9, 8), (70, 70, 3, 2), {"groups": 2, "dilation": 2}),
}


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("name", PACKED)
def test_constant_filters_are_packed_once(name, memory_format, sweep):
    shape, filters, options = PACKED[name]
    weight = constant(*filters)

    def function(x, bias):
        return F.conv2d(x, weight().contiguous(memory_format=memory_format) / 4, bias, **options).relu()

    for target in list(host_targets())[: None if sweep else 1]:
        with use_target(target):
            graph = checked(function, gw.randn(shape), gw.randn(filters[0]))
    assert graph.kernels() == ["packed_conv2d+relu"]
    assert optimized(graph).prelude[-1].primitive.name == "pack_filters"


def test_packed_filters_serve_the_direct_form_of_a_convolution_that_overflows():
    weight, x = constant(32, 16, 3, 3), gw.randn(2, 16, 20, 21)
    x[1, 3, 7, 7] = gw.inf
    graph = checked(lambda x: F.conv2d(x, weight()).relu(), x)
    assert graph.kernels() == ["packed_conv2d+relu"] and not np.isnan(F.conv2d(x, weight()).numpy()).any()
