"""Primitives that call NumPy, eagerly, on meta and in graphs."""

import numpy as np
import pytest

import gradwell as gw
from gradwell.core.dispatch import apply
from gradwell.ops.on_host import OnHost
from tests.graph.compare import check


def shifted(x, factor, unused, *, shift):
    if (x > 100).any():
        raise ValueError("too large")
    return np.roll(x, shift, -1) * factor, None


SHIFTED = OnHost(
    "shifted",
    lambda x, factor, unused, *, shift: (x.resized(x.shape), None),
    shifted,
    [lambda grad, factor, shift: run(grad, factor, -shift), None, None],
    results=("result", "absent"),
)


def run(x, factor=2.0, shift=1):
    return apply(SHIFTED, (x, factor, None), (shift,))[0]


def test_a_strided_operand_reaches_numpy_and_gets_its_gradient():
    x = gw.arange(6.0).reshape(2, 3).requires_grad_()
    result = run(x.t())
    assert result.tolist() == [[6, 0], [8, 2], [10, 4]]
    result[0, 0].backward()
    assert x.grad.tolist() == [[0, 0, 0], [2, 0, 0]]


def test_meta_and_empty_tensors_get_shapes_alone():
    assert run(gw.empty(2, 3, device="meta")).shape == (2, 3)
    assert run(gw.empty(0, 3)).shape == (0, 3)


def test_a_graph_goes_on_after_each_call_in_a_loop_and_for_every_size():
    def function(x, steps):
        for _ in range(steps):
            x = run(x + 1, 0.5)[:, :]
        return x * run(gw.ones(3))

    calls = [(gw.randn(rows, 3, requires_grad=True), gw.tensor(rows)) for rows in (2, 5)]
    check(function, *calls, input_signature=[gw.TensorSpec(("rows", 3)), gw.TensorSpec((), gw.int64)])


def test_an_error_on_the_host_leaves_the_graph_usable():
    captured = gw.function(lambda x: run(x) + 1)
    with pytest.raises(ValueError, match="too large"):
        captured(gw.full((2,), 200.0))
    assert captured(gw.tensor([1.0, 2.0])).tolist() == [5, 3]
