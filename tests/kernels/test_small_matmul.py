"""The kernel for a graph's small products, against the general one, which eager products use."""

import random

import pytest

import gradwell as gw
from gradwell.compiler.target import host_targets
from gradwell.core.plans import lower_call
from gradwell.graph.passes import optimize
from gradwell.graph.program import Program
from gradwell.kernels.matmul import matmul
from gradwell.kernels.small_matmul import small_matmul
from gradwell.ops.matmul import MATMUL, SIZED_MATMUL
from gradwell.runtime.targets import use_target

SIZES = [2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 49, 64]


@pytest.mark.parametrize("target", host_targets())
@pytest.mark.parametrize(("dtype", "is_transposed"), [(gw.float32, False), (gw.float64, True)], ids=str)
def test_the_two_kernels_give_the_same_bits(target, dtype, is_transposed):
    def matrix(*shape):
        return gw.randn(shape[::-1], dtype=dtype).T if is_transposed else gw.randn(shape, dtype=dtype)

    choices = random.Random(0)
    gw.manual_seed(0)
    with use_target(target):
        for _ in range(60):
            rows, depth, columns = choices.choices(SIZES, k=3)
            a, b, results = (
                matrix(rows, depth),
                matrix(depth, columns),
                gw.zeros(2, rows, columns, dtype=dtype),
            )
            for primitive, kernel, out in zip((MATMUL, SIZED_MATMUL), (matmul, small_matmul), results):
                launch = lower_call(primitive, (a._layout, b._layout, None), (False,), [out._layout])
                assert launch.calls[0].kernel is kernel
                launch(a.data_ptr(), b.data_ptr(), out.data_ptr())
            assert gw.equal(*results), (rows, depth, columns)


@pytest.mark.parametrize("dtype", [gw.float32, gw.int64], ids=str)
@pytest.mark.parametrize(("depth", "columns"), [(0, 3), (5, 16), (5, 21), (64, 45)])
def test_a_bias_reaches_each_column_of_a_graphs_small_product(dtype, depth, columns):
    linear = gw.function(lambda *operands: gw.nn.functional.linear(*operands))
    operands = [each.to(dtype) for each in (gw.ones(9, depth), gw.ones(columns, depth), gw.arange(columns))]
    assert linear(*operands).tolist() == [list(range(depth, depth + columns))] * 9
    (call,) = Program(optimize(linear.graph(*operands)._contents()[0]), {}).kernels
    assert call.kernel is small_matmul
