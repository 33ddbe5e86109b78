"""Matrix products across tile, block and task edges, against NumPy in float64."""

import numpy as np
import pytest

import gradwell as gw
from gradwell.compiler.target import host_targets
from gradwell.runtime.targets import use_target

SIZES = [1, 2, 5, 6, 7, 8, 13, 16, 17, 63, 96, 97, 257, 530, 1100]


def laid_out(array, layout):
    if layout == "transposed":
        return np.asfortranarray(array)
    return np.repeat(array, 2, 1)[:, ::2] if layout == "stepped" else array


@pytest.mark.parametrize("target", host_targets())
@pytest.mark.parametrize(
    ("dtype", "layouts"),
    [
        ("float32", ("rows", "rows")),
        ("float32", ("transposed", "transposed")),
        ("float64", ("transposed", "rows")),
        ("float64", ("stepped", "stepped")),
    ],
    ids=str,
)
def test_random_shapes_match_numpy(target, dtype, layouts, sweep):
    generator = np.random.default_rng(0)
    with use_target(target):
        for rows, depth, columns in generator.choice(SIZES, (300 if sweep else 25, 3)):
            shapes = (rows, depth), (depth, columns)
            a, b = (laid_out(generator.standard_normal(s, dtype), how) for s, how in zip(shapes, layouts))
            error = np.abs((gw.from_numpy(a) @ gw.from_numpy(b)).numpy() - a.astype(float) @ b.astype(float))
            # Each term can be off by a few roundings of the terms' total size.
            assert (error <= 8 * np.finfo(dtype).eps * (np.abs(a) @ np.abs(b))).all(), (rows, depth, columns)


def test_a_bias_is_added_once_however_deep_the_product():
    x, weight, bias = gw.ones(9, 1500), gw.ones(21, 1500), gw.arange(21.0)
    assert gw.nn.functional.linear(x, weight, bias).tolist() == [list(range(1500, 1521))] * 9


def test_an_infinity_stays_in_its_own_row():
    a = gw.ones(7, 19)
    a[6, 18] = gw.inf
    product = a @ gw.ones(19, 17)
    assert product[:6].eq(19).all() and product[6].eq(gw.inf).all()
