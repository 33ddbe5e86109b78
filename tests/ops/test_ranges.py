"""Ranges have no tensor operands, so they stand outside the table."""

import math

import pytest
import torch

import gradwell as gw
from tests.oracle import assert_matches

CALLS = [
    ("arange", (5,)),
    ("arange", (0,)),
    ("arange", (3, 100_000, 7)),
    ("arange", (9, -4, -3)),
    ("arange", (0.5, 7.25, 0.3)),
    ("arange", (1.1, 1.1, -1.0)),
    ("arange", (-1.5, 4.5, 2.0)),
    ("arange", (0, 1, 0.1)),
    ("arange", (0.0, -8.000001, -4.0)),
    ("arange", (0.5, 3.2, 1.5)),
    ("arange", (0, 5, 0)),
    ("arange", (5, 0)),
    ("arange", (0, math.inf)),
    ("arange", (0, math.nan)),
    ("arange", (0, 1e30)),
    *(
        ("linspace", (start, end, steps))
        for start, end in ((0, 50), (4.3, 1.2))
        for steps in (-1, 0, 1, 2, 37)
    ),
    *(("logspace", (1, 2, steps, 3.0)) for steps in (-1, 0, 1, 37)),
    *(("eye", sizes) for sizes in ((0,), (37,), (3, 5), (5, 3), (2, 0), (-1,))),
]


@pytest.mark.parametrize("dtype", [None, "float64", "int64", "int32"])
@pytest.mark.parametrize(("name", "arguments"), CALLS, ids=str)
def test_ranges_match_pytorch(name, arguments, dtype):
    def call(module, **options):
        return getattr(module, name)(*arguments, dtype=dtype and getattr(module, dtype), **options)

    try:
        expected = call(torch)
    except (RuntimeError, ValueError):
        with pytest.raises((RuntimeError, ValueError)):
            call(gw)
    else:
        assert_matches(call(gw), expected)
        assert call(gw, device="meta").shape == tuple(expected.shape)


def test_arange_is_exact_beyond_the_floats():
    assert gw.arange(2**62, 2**62 + 5, 2).tolist() == [2**62, 2**62 + 2, 2**62 + 4]


def test_linspace_ends_exactly():
    assert gw.linspace(0.1, 0.7, 13, dtype=gw.float64).tolist()[::12] == [0.1, 0.7]


def test_arange_takes_keywords_and_tensors():
    assert gw.arange(end=3).tolist() == gw.arange(gw.tensor(3)).tolist() == [0, 1, 2]
