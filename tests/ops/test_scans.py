import numpy as np
import pytest

import gradwell as gw


def test_the_gradient_of_a_running_product_passes_through_a_zero():
    x = gw.tensor([0.0, 2.0, 3.0], requires_grad=True)
    x.cumprod(0).sum().backward()
    assert x.grad.tolist() == [9, 0, 0]


@pytest.mark.parametrize("columns", [1, 3])
def test_a_float32_running_sum_keeps_what_float32_would_round_away(columns):
    values = np.ones((101, columns), np.float32)
    values[0] = 1 << 24
    assert gw.from_numpy(values).cumsum(0)[-1].tolist() == [(1 << 24) + 100] * columns
