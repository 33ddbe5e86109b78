"""Every row of the operations table is saved and gives what eager code gives, or is refused."""

import functools

import pytest

import gradwell as gw
from gradwell.deploy import ExportError
from gradwell.graph.nests import leaves
from tests.deploy.gwm.documents import round_trip
from tests.graph.compare import assert_same
from tests.graph.test_table_captured import ROWS, usual_dtype
from tests.ops.test_table import make_operands


def tensors_of(results):
    return [each for each in leaves(results) if each is not None]


def compare(row, sample, dtype, names_sizes, differentiates):
    """Gives whether it was saved."""
    call, operands = functools.partial(row.call, gw), functools.partial(make_operands, gw, row, sample, dtype)
    try:
        expected = tensors_of(call(*operands()))
    except (RuntimeError, IndexError, ValueError, TypeError):
        return False
    specs = [
        gw.TensorSpec([f"n{n}" if n > 1 and names_sizes else n for n in x.shape], x.dtype) for x in operands()
    ]
    try:
        model = round_trip(call, specs, {f"n{n}": n for x in operands() for n in x.shape})
    except (ExportError, gw.CaptureError):
        return False
    assert_same(tensors_of(model(*operands())), expected, strides=False)
    if differentiates:
        assert_same(*[gradients(each, operands(requires_grad=True)) for each in (model, call)], strides=False)
    return True


def gradients(function, operands):
    outputs = [each for each in tensors_of(function(*operands)) if each.requires_grad and each.numel()]
    inputs = [each for each in operands if each.requires_grad]
    seeds = [gw.linspace(-1, 2, each.numel(), dtype=each.dtype).view(each.shape) for each in outputs]
    found = gw.autograd.grad(outputs, inputs, seeds, allow_unused=True) if outputs else [None] * len(inputs)
    return [gw.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, found)]


# Three give Python's values, and one updates running statistics.
REFUSED = {"equal", "contains", "broadcast_shapes", "batch_norm_training"}
FIXED = {"conv2d dilated"}  # its filter is larger than its input, for sizes in general
# One renormalises its weight unseen, and one has a view that leaves its source, where no gradient follows.
CUT_OFF = {"embedding_max_norm", "as_strided_overlap"}


@pytest.mark.sampled(60)
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_a_row_is_saved(row, sweep):
    dtype = usual_dtype(row)
    differentiates = sweep and bool(row.order) and dtype.startswith("float") and row.name not in CUT_OFF
    assert compare(row, row.samples[0], dtype, row.name not in FIXED, differentiates) != (row.name in REFUSED)
    for sample in row.samples[1:] if sweep else ():
        compare(row, sample, dtype, False, False)
