"""Rows of the operations table under `vmap`, against a loop over the examples."""

import functools

import numpy as np
import pytest

import gradwell as gw
from gradwell.core.examples import NeedsOneExample
from tests.ops.table import Fixed, all_rows
from tests.ops.test_table import choose, make_operands
from tests.oracle import TOLERANCES

EXAMPLES = 3

# These need the values of a mask, an index or a count to know a shape, so that operand can't be mapped.
READ_FIXED_OPERANDS = {"getitem_mask", "one_hot", "repeat_interleave_counts", "setitem_mask"}
# And these need the values of any operand.
READ_ALL_OPERANDS = {"contains", "equal", "masked_select", "nonzero"}


def assert_close(actual, expected):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        got, wanted = got.numpy(force=True), wanted.numpy(force=True)
        relative, absolute = TOLERANCES["float32"]
        scale = np.clip(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 1, 100)
        np.testing.assert_allclose(got, wanted, rtol=relative, atol=absolute * scale)


def tensors_from(row, *operands):
    results = row.call(gw, *[each.clone() for each in operands])  # some rows write into their operands
    listed = results if isinstance(results, tuple | list) else [results]
    return [each for each in listed if isinstance(each, gw.Tensor)]


def weighted(results):
    floats = [each for each in results if each.is_floating_point()]
    return sum((each * gw.linspace(-1, 2, each.numel()).view(each.shape)).sum() for each in floats)


def looped(function, in_dims):
    def run(*operands):
        examples = [
            function(*[x if dim is None else x.select(dim, index) for x, dim in zip(operands, in_dims)])
            for index in range(EXAMPLES)
        ]
        return [gw.stack(each) for each in zip(*examples)]

    return run


def batches(row, sample, dtype, in_dims):
    """Different examples of each operand. One of a fixed operand's has its values in another order."""
    shapes = [
        Fixed(np.roll(each.array, 1)) if isinstance(each, Fixed) and shift == 1 else each
        for each in sample
        for shift in range(EXAMPLES)
    ]
    drawn = make_operands(gw, row, shapes, dtype)
    groups = [drawn[at * EXAMPLES :][:EXAMPLES] for at in range(len(sample))]
    return [group[0] if dim is None else gw.stack(group, dim) for group, dim in zip(groups, in_dims)]


def compare(row, sample, dtype, in_dims):
    """Gives whether the sample is one that the operation takes."""
    function, operands = functools.partial(tensors_from, row), batches(row, sample, dtype, in_dims)
    try:
        expected = looped(function, in_dims)(*operands)
    except (RuntimeError, IndexError, ValueError, TypeError):
        return False
    maps_fixed = any(isinstance(each, Fixed) and dim is not None for each, dim in zip(sample, in_dims))
    try:
        assert_close(gw.vmap(function, in_dims)(*operands), expected)
    except NeedsOneExample:
        assert row.name in READ_ALL_OPERANDS or (maps_fixed and row.name in READ_FIXED_OPERANDS)
        return True
    argnums = tuple(at for at, each in enumerate(sample) if not isinstance(each, Fixed))
    if row.order and argnums and dtype == "float32" and any(each.is_floating_point() for each in expected):
        found = []
        for mapping in gw.vmap, looped:
            inside = mapping(gw.func.grad(lambda *x: weighted(function(*x)), argnums), in_dims)
            outside = gw.func.grad(lambda *x: weighted(mapping(function, in_dims)(*x)), argnums)  # noqa: B023
            found.append([*inside(*operands), *outside(*operands)])
        assert_close(*found)
    return True


@pytest.mark.sampled(24)
@pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name)
def test_values_and_gradients_match_a_loop(row, sweep):
    dtype, compared = "float32" if "float32" in row.dtypes else row.dtypes[-1], []
    samples = [sample for sample in row.samples if sample]
    for sample in samples if sweep else samples[:1]:
        count = len(sample)
        alone = [tuple(-1 if at == mapped else None for at in range(count)) for mapped in range(count)]
        for in_dims in [(0,) * count, *choose(row, alone, 1, sweep)]:
            compared.append(compare(row, sample, dtype, in_dims))
    assert any(compared) or not samples
