"""A kernel gives what its body gives as plain Python."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from gradwell.compiler.language import parallel
from tests.compiler.running import check, load_source, users

INTEGER_TYPES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


def divide(a, b, out):
    for i in parallel(len(a)):
        out[0, i], out[1, i] = divmod(a[i], b[i])


def test_division_rounds_down_and_the_remainder_follows_the_divisor():
    out = np.zeros((2, 3), "int64")
    users(divide)(np.array([-7, 7, -(2**63)]), np.array([2, -2, -1]), out)
    assert out.tolist() == [[-4, -4, -(2**63)], [1, -1, 0]]


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integer_operators_at_the_edges_of_a_type(dtype):
    def operate(a, b, out):
        for i in parallel(len(a)):
            x, y = a[i], b[i]
            results = x // y, x % y, x // 4, x % 4, x + y, x * y, -x, abs(x), x < y, min(x, y), ~x
            for k, result in enumerate((*results, x << (y & 127), x >> (y & 127))):
                out[k, i] = result

    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 1, 2, 7, 0], dtype)
    edges = np.concatenate([edges, ~edges])
    a, b = (each.ravel() for each in np.meshgrid(edges, edges[edges != 0]))
    check(operate, a, b, np.zeros((13, len(a)), dtype))


@pytest.mark.parametrize("place", [0, 17, 36])
def test_integer_division_by_zero_raises(place):
    divisors = np.ones(37, "int64")
    divisors[place] = 0
    with pytest.raises(ZeroDivisionError, match=r"divmod\(a\[i\], b\[i\]\)"):
        users(divide)(np.arange(37), divisors, np.zeros((2, 37), "int64"))


def test_a_guarded_error_is_not_raised():
    def guarded(a, out):
        for i in parallel(len(out)):
            if i < len(a) and a[i] != 0:
                out[i] = 100 // a[i] + int(1 / a[i])
            if i < 0:
                out[i] = 1 // 0

    check(guarded, np.arange(-5, 6), np.zeros(37, "int64"))


def test_float_errors_give_nan_and_infinity():
    def errors(x, out):
        out[0], out[1], out[2], out[3] = 1 / x[0], math.sqrt(x[1]), x[1] % x[0], -1.0 / 0.0

    out = np.zeros(4)
    users(errors)(np.array([0.0, -1.0]), out)
    np.testing.assert_array_equal(out, [np.inf, np.nan, np.nan, -np.inf])


@pytest.mark.parametrize("index", [5, -6, 2**62, -(2**63)])
def test_an_index_error_names_the_line_the_index_and_the_size(index):
    def gather(table, indices, out):
        for i in parallel(len(out)):
            out[i] = table[0, indices[i]]

    indices = np.zeros(21, "int64")
    indices[11] = index
    with pytest.raises(IndexError) as raised:
        users(gather)(np.zeros((2, 5)), indices, np.zeros(21))
    assert str(raised.value).splitlines() == [
        f"test_semantics.py:{gather.__code__.co_firstlineno + 2} in `gather`: "
        f"index {index} is out of bounds for dimension 1 with size 5",
        "        out[i] = table[0, indices[i]]",
        "                 ^^^^^^^^^^^^^^^^^^^^",
    ]


def _convert(x, out):
    out[0] = int(x)


def _store(x, out):
    out[0] = x


def _floor(x, out):
    out[0] = math.floor(x)


def _shift(x, out):
    out[0] = 1 << x


def _step(x, out):
    for _ in range(1, 9, x):
        out[0] += 1


def _choose(x, out):
    out[0] = (1, 2)[x]


def _power(x, out):
    out[0] = 2**x


def _refuse(x, out):
    if x > 1:
        raise ValueError(f"{x} is {{too}} large")


@pytest.mark.parametrize(
    ("function", "argument", "exception", "message"),
    [
        (_convert, math.nan, ValueError, "can't become an integer"),
        (_store, -math.inf, ValueError, "can't become an integer"),
        (_floor, 1e30, ValueError, "can't become an integer"),
        (_shift, -1, ValueError, "negative shift count"),
        (_step, 0, ValueError, "step of zero"),
        (_step, 2**63 - 1, OverflowError, "beyond 64 bits"),
        (_choose, 2, IndexError, "index 2 is out of bounds for a sequence with size 2"),
        (_power, -1, ValueError, "negative power"),
        (_refuse, 7, ValueError, "7 is {too} large"),
        (_store, 2**64, OverflowError, "64 bits"),
    ],
)
def test_what_has_no_answer_raises(function, argument, exception, message):
    with pytest.raises(exception, match=message):
        users(function)(argument, np.zeros(1, "int64"))


def test_an_assertions_message_is_evaluated_only_if_it_fails(tmp_path):
    source = 'def f(a, k):\n    assert k > 5, f"found {a[k]}"\n'
    function = users(load_source(tmp_path / "asserting.py", source)["f"])
    function(np.arange(3) * 2, 9)
    with pytest.raises(AssertionError, match="found 4"):
        function(np.arange(3) * 2, 2)


class Point(NamedTuple):
    x: float
    y: float = 1.0

    @property
    def total(self):
        return self.x + self.y


def test_tuples_closures_and_comprehensions():
    def scaled(*values, by=2):
        return [by * value for value in values]

    def mixed(x, out):
        for i in parallel(len(x)):
            point = Point(x[i])
            offset = lambda value: value + point.total  # noqa: B023, E731
            first, second = scaled(*point, by=i)
            out[i] = sum(offset(k * v) for k, v in enumerate((first, second))) + (point == (2.0, 1.0))

    check(mixed, np.arange(19.0), np.zeros(19))


def test_an_integer_variable_widens_to_a_float():
    def halve(n, out):
        value = 8
        for _ in range(n):
            value = value / 2 if value > 1 else value + 0.25
        out[0] = value

    check(halve, 5, np.zeros(1))


def test_a_parallel_loop_may_follow_an_early_return():
    def total(x, n):
        if n < 0:
            return -n
        result = 0
        for i in parallel(n):
            result += x[i]
        return result

    def outer(x, out):
        for k in range(len(out)):
            out[k] = total(x, 9 * k - 3)

    check(outer, np.arange(40), np.zeros(5, "int64"))


def test_a_variable_set_after_continue_serves_the_rest_of_the_body():
    def skip(x, out):
        for i in parallel(len(x)):
            if x[i] % 2:
                continue
            else:
                half = x[i] // 2
            out[i] = half

    check(skip, np.arange(21), np.ones(21, "int64"))


@pytest.mark.parametrize("sizes", [(0, 3, 2), (-1, -1, 2), (2, 3, 11), (-(2**63), 1, 1)])
def test_a_grid_covers_each_index_once(sizes):
    def count(a, b, c, out, line):
        for i, j, k in parallel(a, b, c):
            out[i, j, k] += 1
        for i in parallel(a):
            line[i] += 1

    check(count, *sizes, np.zeros((2, 3, 11), "int32"), np.zeros(2, "int32"))


def test_an_enormous_parallel_loop_is_not_mistaken_for_an_empty_one():
    def fill(n, out):
        for i in parallel(n):
            out[i] = 1

    with pytest.raises(IndexError):
        users(fill)(2**63 - 1, np.zeros(3))


def test_shared_elements_accumulate_from_every_iteration():
    def histogram(values, counts, both):
        for i in parallel(len(values)):
            counts[values[i]] += 1
        for i, j in parallel(*both.shape):
            both[i, j] += i
            both[j, i] -= 1

    values = np.random.default_rng(0).integers(-4, 4, 50_000)
    check(histogram, values, np.zeros(4, "float32"), np.zeros((200, 200), "int32"))


def test_booleans_zero_dimensions_and_tuples_of_arrays():
    def pick(flags, scale, tables, out):
        for i in parallel(len(flags)):
            out[i] = scale[()] * tables[int(flags[i])][i]
            flags[i] = not flags[i]

    tables = np.arange(35.0), -np.arange(35.0)
    check(pick, np.arange(35) % 3 == 0, np.array(2.0), tables, np.zeros(35))
