"""The arrays of a user's kernel: chosen at run time, inside other values, and read from outside."""

import numpy as np
import pytest

import gradwell as gw
from gradwell.compiler import ir
from tests.compiler.running import users


def ping_pong(a, b, c, steps):
    source, target = a, b
    for step in range(steps):
        for i in gw.parallel(len(source)):
            target[i] = source[i - 1] + 1
        (a, b, c)[step % 3][0] *= 2 if source is a else 3
        source, target = target, source
    last = source if steps > 2 else c
    last[last.shape[0] - 1] -= 5


@pytest.mark.parametrize("steps", [0, 1, 4, 5])
def test_an_array_can_be_chosen_at_run_time(steps):
    expected = [np.arange(6.0), np.zeros(6), np.ones(9, np.float32)]
    found = [each.copy() for each in expected]
    ping_pong(*expected, steps)
    gw.kernel(ping_pong)(*found, steps)
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]
    body = users(ping_pong).translate(*found, steps).body
    assert {each.buffer for each in ir.walk(body) if isinstance(each, ir.Access)} <= set(body.parameters)
