"""Python's own values keep their meaning in a captured function: floats, results, and whose code is whose."""

import configparser
import importlib
import math
import optparse
import sys

import numpy as np
import pytest

import gradwell as gw
from gradwell.graph.guards.bytecode import role_of
from tests.graph.compare import assert_same


@pytest.mark.parametrize(
    "function",
    [
        lambda rate: (repr(rate), f"{rate!r}", str([rate])),
        lambda rate: (rate.is_integer(), rate.hex(), math.trunc(rate), rate.as_integer_ratio()),
        lambda rate: math.copysign(1, abs(rate)),
    ],
)
def test_a_float_that_has_become_an_input_is_still_a_float(function):
    captured = gw.function(function)
    for rate in (0.5, 0.25, -2.0, -0.0):
        assert_same(captured(rate), function(rate))


class Slotted:
    __slots__ = ("unset", "value")

    def __init__(self, value):
        self.value = value


def test_a_result_keeps_its_slots_and_its_tensors_attributes():
    @gw.function
    def function(x):
        y = x * 2
        y.label, y.source = "doubled", [x + 1]
        return Slotted(y)

    for number in (1.0, 5.0):
        result = function(gw.tensor(number))
        assert not hasattr(result, "unset") and result.value.item() == 2 * number
        assert result.value.label == "doubled" and result.value.source.pop().item() == number + 1


def test_a_result_retains_only_a_gradient_that_is_taken_inside():
    def function(x, goes_back):
        y = x * 2
        y.retain_grad()
        if goes_back:
            (y * 3).backward()
        return y.grad if goes_back else y

    x = gw.tensor(1.0, requires_grad=True)
    assert gw.function(function)(x, True).item() == 3
    with pytest.raises(gw.CaptureError, match="retains its gradient"):
        gw.function(function)(x, False)


def test_a_users_module_with_a_standard_name_is_guarded(tmp_path, monkeypatch):
    (tmp_path / "wave.py").write_text("scale = 2\ndef f(x): return x * scale if x > 0 else x\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "wave", None)  # so that it is taken out again
    del sys.modules["wave"]
    wave = importlib.import_module("wave")
    role_of.cache_clear()
    captured = gw.function(wave.f)
    assert captured(gw.tensor(1.0)).item() == 2
    wave.scale = 5
    assert captured(gw.tensor(1.0)).item() == 5
    role_of.cache_clear()


def test_compile_refuses_a_compiler_of_the_users_own():
    with pytest.raises(NotImplementedError, match="backend"):
        gw.compile(gw.neg, backend=lambda graph, inputs: graph)


def test_parsed_options_are_guarded():
    parser, options = configparser.ConfigParser(), optparse.Values({"shift": 1})
    parser["model"] = {"scale": "2"}
    captured = gw.function(lambda x: x * parser.getint("model", "scale") + options.shift)
    assert [captured(gw.tensor(1)).item() for _ in range(2)] == [3, 3] and captured.capture_count == 1
    parser["model"]["scale"] = "5"
    assert captured(gw.tensor(1)).item() == 6
    options.shift = 10
    assert captured(gw.tensor(1)).item() == 15


def test_a_captured_function_inside_another_still_checks_and_converts_its_arguments():
    double = gw.function(lambda x: x.mul_(2), [gw.TensorSpec((None, 2), name="rows")])
    outer = gw.function(lambda x: (double(x.T), double([[1, 2]]), gw.function(gw.neg)(np.arange(2))))
    x = gw.ones(2, 3)
    assert [each.tolist() for each in outer(x)] == [[[2, 2]] * 3, [[2, 4]], [0, -1]] and x.sum() == 12
    named = gw.function(lambda x: double(x.T).sum(), [gw.TensorSpec((2, None))])
    assert [named(gw.ones(2, n)).item() for n in (3, 5)] == [12, 20] and named.capture_count == 1
    with pytest.raises(ValueError, match="'rows' must have the shape"):
        outer(gw.ones(3, 3))
