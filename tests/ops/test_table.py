"""Every row of the table against PyTorch: values, dtypes, strides, errors and gradients."""

import random
import zlib

import numpy as np
import pytest
import torch

import gradwell as gw
from tests.ops.table import Fixed, all_rows
from tests.oracle import assert_matches, to_numpy

LAYOUTS = ("contiguous", "transposed", "stepped", "channels_last")

every_row = pytest.mark.parametrize("row", all_rows(), ids=lambda row: row.name)
float_rows = [row for row in all_rows() if "float64" in row.dtypes]


def choose(row, options, count, sweep):
    """All the options in a sweep, and otherwise a few that are fixed for each row."""
    return options if sweep else random.Random(row.name).sample(options, min(count, len(options)))


def make_array(row, shape, dtype, layout, generator):
    values = generator.uniform(max(row.low, 0) if dtype == "uint8" else row.low, row.high, shape)
    array = np.asarray(values > (row.low + row.high) / 2 if dtype == "bool" else values).astype(dtype)
    if layout == "transposed":
        return array.T.copy().T
    if layout == "stepped" and array.ndim:
        return np.repeat(array, 2, -1)[..., 1::2]
    if layout == "channels_last" and array.ndim == 4:
        return array.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
    return array


def make_operands(module, row, sample, dtype, layout="contiguous", nonfinite=False, requires_grad=False):
    generator, operands = np.random.default_rng(zlib.crc32(row.name.encode())), []
    for shape in sample:
        if isinstance(shape, Fixed):
            operands.append(module.from_numpy(np.array(shape.array)))
            continue
        array = make_array(row, shape, dtype, layout, generator)
        if nonfinite and array.size:
            array.flat[generator.integers(0, array.size, 4)] = [0.0, np.inf, -np.inf, np.nan]
        operands.append(module.from_numpy(array).requires_grad_(requires_grad))
    return operands


def check_values(row, sample, dtype, **options):
    ours, theirs = (make_operands(module, row, sample, dtype, **options) for module in (gw, torch))
    try:
        expected = row.call(torch, *theirs)
    except NotImplementedError:
        return 0  # PyTorch has no kernel for this dtype, so there is nothing to compare with
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        with pytest.raises(type(error)):
            row.call(gw, *ours)
        return 0
    assert_matches(row.call(gw, *ours), expected, row.strides)
    assert_matches(ours, theirs)  # only an in-place operation changes its operands
    return 1


@every_row
def test_values_match_pytorch_in_every_dtype(row, sweep):
    usual = "float32" if "float32" in row.dtypes else row.dtypes[-1]
    others = choose(row, [dtype for dtype in row.dtypes if dtype != usual], 1, sweep)
    assert sum(check_values(row, sample, dtype) for dtype in (usual, *others) for sample in row.samples)


@every_row
def test_values_match_pytorch_in_every_layout(row, sweep):
    dtype = "float32" if "float32" in row.dtypes else row.dtypes[-1]
    layouts = choose(row, LAYOUTS[1:], 1, sweep)
    assert sum(
        check_values(row, sample, dtype, layout=layout) for layout in layouts for sample in row.samples
    )


@pytest.mark.parametrize("row", [row for row in float_rows if row.nonfinite], ids=lambda row: row.name)
def test_nan_and_infinity_match_pytorch(row, sweep):
    for dtype in ("float32", "float64") if sweep else ("float32",):
        for sample in row.samples:
            check_values(row, sample, dtype, nonfinite=True)


def derivatives(module, row, sample, dtype, layout, order):
    """The gradients of a random weighting of the results, then of a random weighting of those, and so on."""
    operands = make_operands(module, row, sample, dtype, layout, requires_grad=True)
    inputs = [operand for operand in operands if operand.requires_grad]
    results = row.call(module, *operands)
    results = list(results) if isinstance(results, tuple | list) else [results]
    generator, found = np.random.default_rng(0), []
    for remaining in reversed(range(order)):
        results = [result for result in results if isinstance(result, module.Tensor)]
        weights = [generator.uniform(-1, 1, tuple(result.shape)) for result in results]
        pairs = [
            (result, module.from_numpy(np.asarray(weight, to_numpy(result).dtype)))
            for result, weight in zip(results, weights)
            if result.requires_grad
        ]
        if pairs:
            outputs, seeds = zip(*pairs)
            results = module.autograd.grad(
                outputs, inputs, seeds, create_graph=remaining > 0, materialize_grads=True
            )
        else:
            results = [module.zeros_like(each) for each in inputs]
        found.append(results)
    return found


@pytest.mark.parametrize("row", [row for row in float_rows if row.order], ids=lambda row: row.name)
def test_gradients_match_pytorch(row, sweep):
    # First derivatives alone take the fused kernels, and higher ones their definitions.
    cases = [("float32", layout, 1) for layout in choose(row, LAYOUTS, 1, sweep)]
    cases += [("float64", "contiguous", order) for order in {row.order, 1 if sweep else row.order}]
    for sample in row.samples:
        for dtype, layout, order in cases:
            if check_values(row, sample, dtype, layout=layout):
                assert_matches(*(derivatives(m, row, sample, dtype, layout, order) for m in (gw, torch)))


@every_row
def test_shapes_and_dtypes_come_out_on_meta(row):
    dtype = "float32" if "float32" in row.dtypes else row.dtypes[-1]
    sample = row.samples[0]
    expected = row.call(gw, *make_operands(gw, row, sample, dtype))
    try:
        row.call(torch, *(operand.to("meta") for operand in make_operands(torch, row, sample, dtype)))
    except (RuntimeError, TypeError):
        return  # its result depends on data
    actual = row.call(gw, *(operand.to("meta") for operand in make_operands(gw, row, sample, dtype)))
    for got, wanted in zip(*((x if isinstance(x, tuple | list) else [x]) for x in (actual, expected))):
        if isinstance(wanted, gw.Tensor):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
