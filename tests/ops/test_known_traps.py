"""Inputs that other frameworks have got wrong."""

import math

import numpy as np
import pytest

import gradwell as gw

FLOATS = pytest.mark.parametrize("dtype", [gw.float32, gw.float64], ids=str)


def test_a_float32_mean_of_50_million_values_is_right_to_four_digits():
    values = gw.empty(50_000_000, 2).uniform_(0.49, 0.51)
    for mean in (values.view(2, -1).mean(1), values.mean(0), values[:, 1].mean(), values.mean()):
        np.testing.assert_allclose(mean.numpy(), 0.5, atol=5e-5)


@FLOATS
@pytest.mark.parametrize("additive", [False, True])
def test_a_query_that_sees_no_key_gives_a_zero_row_and_finite_gradients(dtype, additive):
    q, k, v = (gw.randn(1, 2, 3, 8, dtype=dtype, requires_grad=True) for _ in range(3))
    mask = gw.tensor([[True, False, True], [False] * 3, [True] * 3])
    mask = gw.zeros(3, 3, dtype=dtype).masked_fill(~mask, -math.inf) if additive else mask
    out = gw.nn.functional.scaled_dot_product_attention(q, k, v, mask)
    assert not out[:, :, 1].any() and out[:, :, 0].all()
    for create_graph in (False, True):
        gradients = gw.autograd.grad(out.sum(), (q, k, v), retain_graph=True, create_graph=create_graph)
        assert all(gradient.isfinite().all() for gradient in gradients)


@FLOATS
def test_the_gradient_of_a_power_for_its_exponent_is_zero_at_a_zero_base(dtype):
    exponent = gw.ones(2, dtype=dtype, requires_grad=True)
    (gw.tensor([0, 2], dtype=dtype) ** exponent).sum().backward()
    assert exponent.grad.tolist() == pytest.approx([0, 2 * math.log(2)])


@FLOATS
def test_the_gradient_of_cumprod_is_right_at_zero(dtype):
    x = gw.tensor([0, 2, 3], dtype=dtype, requires_grad=True)
    x.cumprod(0).sum().backward()
    assert x.grad.tolist() == [9, 0, 0]


@FLOATS
@pytest.mark.parametrize(
    "pick", [lambda x, i: x[i], lambda x, i: x.gather(0, i), lambda x, i: x.index_select(0, i)]
)
def test_an_element_gathered_twice_gets_both_gradients(dtype, pick):
    x = gw.ones(2, dtype=dtype, requires_grad=True)
    pick(x, gw.tensor([1, 1])).backward(gw.tensor([0.2, 0.3], dtype=dtype))
    assert x.grad.tolist() == pytest.approx([0, 0.5])


@pytest.mark.parametrize("dtype", [gw.float32, gw.int64], ids=str)
@pytest.mark.parametrize("size", [2, 300])
def test_adding_a_matrixs_own_transpose_in_place_is_symmetric(dtype, size):
    m = gw.arange(size * size, dtype=dtype).view(size, size)
    expected = m.numpy() + m.numpy().T
    m += m.T
    np.testing.assert_array_equal(m.numpy(), expected)


@pytest.mark.parametrize("product", [gw.dot, gw.inner, gw.matmul])
def test_the_inner_product_of_empty_vectors_is_zero(product):
    assert product(gw.empty(0), gw.empty(0)).item() == 0


@pytest.mark.parametrize("dtype", [gw.int8, gw.int16, gw.int32, gw.int64], ids=str)
def test_integer_division_is_pythons_and_never_a_signal(dtype):
    x = gw.tensor([-7] * 33, dtype=dtype)
    assert (x // 2).tolist() == [-4] * 33 and (x % 2).tolist() == [1] * 33
    lowest = gw.iinfo(dtype).min
    assert (gw.tensor(lowest, dtype=dtype) // -1).item() == lowest
    for divide in (gw.floor_divide, gw.remainder, gw.fmod):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            divide(x, gw.zeros_like(x))


def test_indexing_past_2_to_the_31_elements():
    size = 2**31 + 1000
    x = gw.empty(size, dtype=gw.uint8)  # only the pages that are touched take memory
    x[-8:] = gw.arange(8, dtype=gw.uint8)
    x[gw.tensor([size - 1])] = 200
    assert x[size - 3].item() == 5 and x[gw.tensor([size - 2, -1])].tolist() == [6, 200]
    assert x.view(-1, 8).t()[:, gw.tensor([-1])].sum().item() == 221
    x[:: 2**30] = 9
    assert (x[:: 2**30] + 1).tolist() == [10] * 3


@FLOATS
@pytest.mark.parametrize("name", ["tanh", "erf", "expm1", "log1p"])
def test_full_relative_accuracy_near_zero(dtype, name):
    x = gw.tensor([1e-8, -1e-8], dtype=dtype)
    expected = [getattr(math, name)(value) for value in x.tolist()]
    np.testing.assert_allclose(getattr(gw, name)(x).numpy(), expected, rtol=2 * gw.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("width", "value", "eps"), [(768, 0.7, 1e-12), (3000, 1000.1, 1e-5), (7, 1e6 + 0.1, 1e-5)]
)
def test_layer_norm_of_a_constant_row_is_zero(width, value, eps):
    assert not gw.nn.functional.layer_norm(gw.full((2, width), value), (width,), eps=eps).any()


def test_the_gradient_of_a_product_is_finite_where_partial_products_overflow():
    x = gw.tensor([1e30, 1e30, 1e-30, 1e-30, 1e-30], requires_grad=True)
    x.prod().backward()
    assert x.grad[2].item() == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: gw.conv2d(x, x, stride=2**32, padding=2**32), NotImplementedError),
        (lambda x: gw.conv2d(x, x, dilation=2**61, padding=2**61), NotImplementedError),
        (lambda x: gw.nn.functional.max_pool2d(x[..., :1, :1], 2, 1, 1, 2), RuntimeError),
        (lambda x: gw.ones(1).expand(2**63 - 1), RuntimeError),
        (lambda x: gw.randint(2**24, 2**24 + 4, (9,), dtype=gw.float32), RuntimeError),
        (lambda x: gw.rand(2, size=(3,)), TypeError),
        (lambda x: x.flip(0, dims=(1,)), TypeError),
        (lambda x: x.softmax(1).softmax(1.0), TypeError),
    ],
)
def test_arguments_that_have_no_right_answer_here_are_refused(call, error):
    with pytest.raises(error):
        call(gw.ones(1, 2, 3, 3))
