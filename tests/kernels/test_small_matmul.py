"""The kernel for small products, against the general one, which a batch of products goes to."""

import random

import pytest

import gradwell as gw
from gradwell.compiler.target import host_targets
from gradwell.core.plans import lower_call
from gradwell.kernels.small_matmul import small_matmul
from gradwell.ops.matmul import MATMUL
from gradwell.runtime.targets import use_target

SIZES = [2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 49, 64]


@pytest.mark.parametrize("target", host_targets())
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_small_product_has_the_bits_of_the_same_product_in_a_batch(target, is_transposed):
    choices = random.Random(0)
    gw.manual_seed(0)
    with use_target(target):
        for _ in range(60):
            rows, depth, columns = choices.choices(SIZES, k=3)
            a, b = (
                gw.randn(2, *shape[::-1]).mT if is_transposed else gw.randn(2, *shape)
                for shape in ((rows, depth), (depth, columns))
            )
            product = a[0] @ b[0]
            launch = lower_call(MATMUL, (a[0]._layout, b[0]._layout, None), (False,), [product._layout])
            assert launch.calls[0].kernel is small_matmul
            assert gw.equal(product, (a @ b)[0]), (rows, depth, columns)


@pytest.mark.parametrize("depth", [0, 5, 64])
@pytest.mark.parametrize("columns", [3, 16, 21, 45])
def test_a_bias_reaches_each_column_of_a_small_product(depth, columns):
    result = gw.nn.functional.linear(gw.ones(9, depth), gw.ones(columns, depth), gw.arange(float(columns)))
    assert result.tolist() == [list(range(depth, depth + columns))] * 9
