import numpy as np
import pytest
import torch

import gradwell as gw
from tests.oracle import assert_matches


def awkward(dtype, length):
    """Two rows with many ties, and the dtype's extremes."""
    generator = np.random.default_rng(length)
    values = (generator.normal(size=(2, length)) * 300).round().astype(dtype)
    if values.dtype.kind == "f":
        extremes = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40]
    else:
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    values[:, generator.integers(0, length, 24)] = np.resize(extremes, 24)
    return values


@pytest.mark.parametrize("length", [50, 1000, 140_001])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_every_method_gives_the_start_of_a_stable_sort(dtype, length):
    values = awkward(dtype, length)
    for descending in (False, True):
        expected = torch.from_numpy(values).sort(descending=descending, stable=True)
        assert_matches(gw.from_numpy(values).sort(descending=descending), expected)
        for k in (0, 1, 3, 50, length // 8):
            found = gw.from_numpy(values).topk(k, largest=descending)
            assert_matches((found.values, found.indices), [each[:, :k] for each in expected])


def test_selection_keeps_the_last_of_a_rising_row():
    assert gw.arange(5000.0).topk(3).indices.tolist() == [4999, 4998, 4997]
    assert gw.arange(5000.0).topk(80).indices.tolist() == list(range(4999, 4919, -1))


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("int64", -900, 900), ("int8", -128, 128), ("int64", -(2**63), 2**63 - 1)]
)
def test_unique_of_many_integers_is_numpys(dtype, low, high):
    values = np.random.default_rng(0).integers(low, high, (50, 100), dtype).T
    found = gw.from_numpy(values).unique(return_inverse=True, return_counts=True)
    for mine, wanted in zip(found, np.unique(values, return_inverse=True, return_counts=True), strict=True):
        np.testing.assert_array_equal(mine.numpy(), wanted, strict=True)
