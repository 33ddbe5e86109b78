"""Every row of the operations table, captured, against the same row run eagerly."""

import functools

import numpy as np
import pytest

import gradwell as gw
from tests.graph.compare import assert_same
from tests.ops.table import Fixed, all_rows
from tests.ops.test_table import LAYOUTS, choose, make_operands

# The sizes of these results depend on data.
DATA_SIZED = {"getitem_mask", "masked_select", "nonzero", "one_hot", "repeat_interleave_counts"}

ROWS = [row for row in all_rows() if row.name not in DATA_SIZED]
every_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


def usual_dtype(row):
    return "float32" if "float32" in row.dtypes else row.dtypes[-1]


def outcome(function, operands):
    """The results, the operands afterwards, and their gradients."""
    results = function(*operands)
    listed = results if isinstance(results, tuple | list) else [results]
    outputs = [each for each in listed if isinstance(each, gw.Tensor) and each.requires_grad]
    inputs = [each for each in operands if each.requires_grad]
    generator = np.random.default_rng(0)
    seeds = [gw.tensor(generator.uniform(-1, 1, each.shape), dtype=each.dtype) for each in outputs]
    return results, operands, gw.autograd.grad(outputs, inputs, seeds, allow_unused=True) if outputs else ()


def compare(row, captured, sample, dtype, layout="contiguous", strides=True):
    """Gives whether eager code accepts the sample."""
    options = {"layout": layout, "requires_grad": bool(row.order) and dtype.startswith("float")}
    ours, theirs = (make_operands(gw, row, sample, dtype, **options) for _ in range(2))
    try:
        expected = outcome(functools.partial(row.call, gw), theirs)
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        with pytest.raises((type(error), gw.CaptureError) if row.name == "setitem_mask" else type(error)):
            outcome(captured, ours)
        return False
    if (row.name, sample[-1]) == ("setitem_mask", (4, 1)):  # one value for each true element
        with pytest.raises(gw.CaptureError, match="depends on data"):
            captured(*ours)
        return False
    actual = outcome(captured, ours)
    assert_same(actual[0], expected[0], strides)
    assert_same(actual[1:], expected[1:])
    return True


@pytest.mark.sampled(3)
@every_row
def test_values_and_gradients_match_eager(row, sweep):
    cases = [(usual_dtype(row), layout) for layout in (LAYOUTS if sweep else ["contiguous"])]
    cases += [(dtype, "contiguous") for dtype in row.dtypes if sweep and dtype != usual_dtype(row)]
    captured = lambda: gw.function(functools.partial(row.call, gw))  # noqa: E731
    samples = row.samples if sweep else [row.samples[0], *choose(row, row.samples[1:], 1, sweep)]
    assert sum(compare(row, captured(), sample, *case) for sample in samples for case in cases)


@pytest.mark.sampled(4)
@every_row
def test_named_sizes_give_what_eager_gives(row, sweep):
    """Every size above 1 gets a name, and equal sizes share one."""
    for sample in row.samples if sweep else row.samples[:1]:
        operands = make_operands(gw, row, sample, usual_dtype(row))
        specs = [gw.TensorSpec([f"n{n}" if n > 1 else n for n in x.shape], x.dtype) for x in operands]
        captured = gw.function(functools.partial(row.call, gw), specs)
        compare(row, captured, sample, usual_dtype(row), strides=False)
        if not any(isinstance(shape, Fixed) for shape in sample):
            first = next((n for shape in sample for n in shape if n > 1), None)
            for size in (1, 6):
                resized = [tuple(size if n == first else n for n in shape) for shape in sample]
                compare(row, captured, resized, usual_dtype(row), strides=False)


@pytest.mark.parametrize("row", [row for row in all_rows() if row not in ROWS], ids=lambda row: row.name)
def test_rows_that_depend_on_data_are_refused(row):
    operands = make_operands(gw, row, row.samples[0], usual_dtype(row))
    with pytest.raises(gw.CaptureError, match="depends on data"):
        gw.function(functools.partial(row.call, gw))(*operands)
