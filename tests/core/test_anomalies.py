"""Anomaly detection, and `Variable`."""

import pytest

import gradwell as gw


def nan_gradient(x):
    return (x.sqrt() * 0).sum()


def test_a_nan_gradient_raises_with_the_forward_line():
    x = gw.zeros(2, requires_grad=True)
    with gw.autograd.set_detect_anomaly(True):
        with pytest.raises(RuntimeError, match="'SqrtBackward' returned nan") as caught:
            nan_gradient(x).backward()
        with pytest.raises(RuntimeError, match="returned nan"):
            gw.vmap(gw.func.grad(nan_gradient))(x)
    assert caught.value.__notes__[0].endswith("return (x.sqrt() * 0).sum()\n")
    assert not gw.is_anomaly_enabled()
    nan_gradient(x).backward()
    assert x.grad.isnan().all()


def test_without_check_nan_only_errors_are_traced():
    x = gw.zeros(2, requires_grad=True)
    with pytest.warns(UserWarning, match="Anomaly"), gw.autograd.detect_anomaly(check_nan=False):
        nan_gradient(x).backward()
        with pytest.raises(RuntimeError, match="modified by an inplace") as caught:
            x.exp().add_(1).sum().backward()
    assert "x.exp()" in caught.value.__notes__[0]


def test_variable_gives_a_leaf_on_the_same_memory():
    data = gw.ones(2, requires_grad=True) * 2
    variable = gw.autograd.Variable(data, requires_grad=True)
    assert type(variable) is gw.Tensor and isinstance(data, gw.autograd.Variable)
    assert variable.is_leaf and variable.requires_grad and variable.data_ptr() == data.data_ptr()


def test_a_backward_inside_a_captured_function_is_checked():
    step = gw.function(lambda x: nan_gradient(x).backward())
    with gw.autograd.set_detect_anomaly(True), pytest.raises(RuntimeError, match="returned nan") as caught:
        step(gw.zeros(2, requires_grad=True))
    assert caught.value.__notes__[0].endswith("return (x.sqrt() * 0).sum()\n")
