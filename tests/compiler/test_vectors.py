"""Explicit vectors and `lanes` loops, on every target of this machine."""

import numpy as np
import pytest

from gradwell.compiler.errors import KernelError
from gradwell.compiler.language import (
    any_lane,
    lane_numbers,
    lanes,
    load,
    maximum,
    reduce_lanes,
    select,
    shuffle,
    store,
)
from gradwell.compiler.target import host_targets
from gradwell.runtime.kernel import Const, Kernel, buffer_of
from gradwell.runtime.targets import use_target


@pytest.fixture(autouse=True, params=host_targets())
def each_target(request):
    with use_target(request.param):
        yield


def test_a_count_limits_the_lanes_that_touch_memory():
    @Kernel
    def copy(x, count, out):
        store(out, 0, load(x, 0, 8, count) + 1)
        store(out, 8, load(x, 0, 8), count)

    x = np.arange(1, 9, dtype="float32")
    for count in (-3, 0, 5, 8, 2**40):
        out = np.zeros(16, "float32")
        copy(buffer_of(x), count, buffer_of(out))
        kept = np.where(np.arange(8) < count, x, 0)
        assert out.tolist() == [*(kept + 1), *kept]


def test_shuffles_gathers_and_selections():
    @Kernel
    def rearrange(x, out):
        low, high = load(x, 0, 4), load(x, 4, 4)
        store(out, 0, shuffle(low, high, [7, 0, 5, 2]))
        store(out, 4, load(x, 7 - 2 * lane_numbers(4), 4))
        store(out, 8, select(low > 1, low, -high))
        out[12], out[13], out[14], out[15] = high[1], high[-1], any_lane(low > 2), any_lane(low > 3)

    x, out = np.arange(8, dtype="int32"), np.zeros(16, "int32")
    rearrange(buffer_of(x), buffer_of(out))
    assert out.tolist() == [7, 0, 5, 2, 7, 5, 3, 1, -4, -5, 2, 3, 5, 7, 1, 0]


@pytest.mark.parametrize("width", [1, 3, 6, 16])
def test_a_reduction_takes_every_lane(width):
    @Kernel
    def total(x, width, out):
        out[0] = reduce_lanes("add", load(x, 0, width))

    x, out = 2 ** np.arange(16), np.zeros(1, "int64")
    total(buffer_of(x), Const(width), buffer_of(out))
    assert out[0] == 2**width - 1


def test_a_lanes_loop_reduces_every_ragged_range():
    @Kernel
    def fold(x, start, stop, out):
        total, product, largest, spread = 1.0, 3.0, -1.0, -1.0
        for i in lanes(start, stop, vectors=4):
            total += i
            product *= -1
            largest = max(largest, x[i])
            spread = maximum(spread, x[i])
        out[0], out[1], out[2], out[3] = total, product, largest, spread

    x = np.arange(150, dtype="float32")
    x[100] = np.nan
    for stop in range(150):
        out, expected = np.zeros((2, 4), "float32")
        fold(buffer_of(x), 3, stop, buffer_of(out))
        fold.function(x, 3, stop, expected)
        np.testing.assert_array_equal(out, expected)


def _odd_step(x):
    for i in lanes(8, vectors=3):
        x[i] = 0


def _branch(x):
    if load(x, 0, 4) > 0:
        x[0] = 0


def _nested(x):
    for i in lanes(8):
        store(x, i, load(x, i, 4))


def _beyond(x):
    store(x, 0, shuffle(load(x, 0, 2), load(x, 0, 2), [0, 4]))


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (_odd_step, "power of two"),
        (_branch, "a vector can't decide a branch"),
        (_nested, "can't hold explicit vectors"),
        (_beyond, "lanes 0 to 3"),
    ],
)
def test_a_misused_vector_is_refused(function, problem):
    x = np.zeros(16)
    with pytest.raises(KernelError, match=problem):
        Kernel(function)(buffer_of(x))
