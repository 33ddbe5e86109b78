"""Bounds checks and comparisons are dropped only where no argument can make them matter."""

import numpy as np
import pytest

import gradwell as gw
from gradwell.compiler import ir
from gradwell.compiler.passes.affine import Integers
from gradwell.compiler.passes.sharing import find_sharing
from gradwell.compiler.pipeline import lower
from gradwell.compiler.target import AVX2
from tests.compiler.running import check, users

MULTIPLIER = 6364136223846793005


def test_a_product_that_wraps_can_be_negative():
    def signs(out):
        for i in gw.parallel(len(out)):
            out[i] = (i + 1) * MULTIPLIER >= 0

    users(signs)(out := np.zeros(40, "int64"))
    np.testing.assert_array_equal(out, np.arange(1, 41) * MULTIPLIER >= 0)


def after_the_last(x, last):
    for j in range(max(last, 0) + 1, len(x)):
        x[j] = 1


def from_a_hash(x, last):
    for i in range(len(x)):
        for j in range(i * MULTIPLIER, len(x)):
            x[j] = 1


def short_of_the_end(x, last):
    for j in range(len(x) - max(last, 0) - 20):
        x[len(x) - 1 - j] = 1


@pytest.mark.parametrize("function", [after_the_last, from_a_hash, short_of_the_end])
def test_a_loop_whose_bound_wraps_keeps_its_checks(function):
    with pytest.raises(IndexError, match="out of bounds"):
        users(function)(np.zeros(8), 2**63 - 1)


def regular(x):
    n = len(x)
    for i in range(1, n - 1):
        x[i] += x[i - 1] + x[i + 1] + x[n - 1 - i]
        for j in range(i + 1, n):
            x[j] -= 1
    for i in range(n - 1, -1, -1):
        x[i] *= 2


def test_regular_loops_have_no_checks():
    check(regular, np.arange(9.0))
    code = lower(users(regular).translate(np.zeros(9), target=AVX2), AVX2)
    assert not any(isinstance(each, ir.Check) for each in ir.walk(code.body))


def test_a_negative_divisor_does_not_set_threads_on_one_element():
    def add_runs(x, out, length):
        for i in gw.parallel(len(x)):
            out[i // length] += x[i]

    # Either way all meet in one element. Only a loop that stays in order rounds as the other does.
    x = np.random.default_rng(0).normal(size=200_000).astype("float32")
    x[0] = 0
    forwards, backwards = np.zeros((2, len(x)), "float32")
    users(add_runs)(x, forwards, len(x))
    users(add_runs)(x, backwards, -len(x))
    assert backwards[-1] == forwards[0]


def test_indices_that_wrap_onto_each_other_are_added_into_copies():
    def count_fourths(out, n):
        for i in gw.parallel(n):
            if i % 4 == 0:
                out[i * 2**62] += 1

    code = users(count_fourths).translate(np.zeros(8), 100, target=AVX2)
    (loop,) = [each for each in code.body.statements if isinstance(each, ir.For)]
    assert find_sharing(loop, Integers(code.body)).copied
