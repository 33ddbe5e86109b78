"""Maths functions, activations and losses at the points that the table's random samples never hit."""

import pytest
import torch

import gradwell as gw
from gradwell.core.dispatch import intercepting
from gradwell.core.primitive import View
from tests.oracle import assert_matches

CORNERS = [-1e4, -100.0, -20.0, -3.0, -1.0, 0.0, 1.0, 3.0, 6.0, 20.0, 100.0, 1e4]
ACTIVATIONS = (
    "relu", "relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus", "softsign",
    "hardtanh", "hardsigmoid", "hardswish", "logsigmoid",
)  # fmt: skip


def assert_agrees(call, *values):
    """Each element of the result and of the gradients, in float32."""

    def evaluate(module):
        operands = [module.tensor(each, requires_grad=True) for each in values]
        result = call(module, *operands)
        grads = module.autograd.grad(result, operands, module.ones_like(result))
        return [element for each in (result, *grads) for element in each.detach().flatten().unbind()]

    assert_matches(evaluate(gw), evaluate(torch))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_at_kinks_and_far_out(name):
    assert_agrees(lambda m, x: getattr(m.nn.functional, name)(x), CORNERS)


def test_approximate_gelu_far_out():
    assert_agrees(lambda m, x: m.nn.functional.gelu(x, approximate="tanh"), CORNERS)


@pytest.mark.parametrize("name", ["atan2", "hypot", "xlogy", "copysign", "logaddexp"])
def test_functions_of_two_at_zero(name):
    assert_agrees(lambda m, a, b: getattr(m, name)(a, b), [0.0, 0.0, 2.0, 0.0], [0.0, 2.0, 0.0, -2.0])


@pytest.mark.parametrize(
    "name", ["binary_cross_entropy", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div"]
)
def test_losses_at_zero_and_one(name):
    def call(m, a, b):
        return getattr(m.nn.functional, name)(a, b, reduction="none")

    assert_agrees(call, [0.0, 0.0, 1.0, 1.0], [0.0, 1.0, 0.0, 1.0])


def test_logits_far_out():
    def call(m, a, b):
        return m.nn.functional.binary_cross_entropy_with_logits(a, b, reduction="none")

    assert_agrees(call, CORNERS, [0.0, 1.0, 0.25] * 4)


def test_cosine_similarity_of_a_zero_vector():
    assert_agrees(lambda m, a, b: m.cosine_similarity(a, b), [[0.0, 0.0], [1e-10, 0.0]], [[1.0, 2.0]] * 2)


@pytest.mark.parametrize("name", ["tanh", "erf", "expm1", "log1p"])
def test_full_relative_accuracy_near_zero(name):
    expected = getattr(torch.tensor(1e-8, dtype=torch.float64), name)().item()
    assert getattr(gw.tensor(1e-8), name)().item() == pytest.approx(expected, rel=3e-7, abs=0)


@pytest.mark.parametrize("name", ["relu", "gelu", "silu", "tanh", "sigmoid"])
def test_a_hot_derivative_is_one_kernel(name):
    x, grad, primitives = gw.ones(5, requires_grad=True), gw.ones(5), []
    result = getattr(gw.nn.functional, name)(x)
    with intercepting(lambda call: primitives.append(call.primitive) or call.run()):
        gw.autograd.grad(result, x, grad)
    assert [each.name for each in primitives if not isinstance(each, View)] == [f"{name}_backward"]


def test_a_probability_out_of_range_is_refused():
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        gw.nn.functional.binary_cross_entropy(gw.tensor([0.5, 1.5]), gw.ones(2))


def test_the_older_reduction_arguments_work_and_warn():
    with pytest.warns(UserWarning, match="reduction='sum'"):
        assert gw.nn.functional.mse_loss(gw.ones(3), gw.zeros(3), size_average=False).item() == 3


def test_a_setting_never_loses_its_gradient_silently():
    beta = gw.tensor(2.0, requires_grad=True)
    with pytest.raises(TypeError, match="takes a number"):
        gw.nn.functional.softplus(gw.ones(()), beta).backward()
