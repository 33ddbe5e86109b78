"""Every row of the operations table, as native code with named sizes, against the same row run eagerly."""

import functools
import re

import pytest

import gradwell as gw
from gradwell.graph.nests import leaves
from tests.deploy.libraries import Library
from tests.graph.compare import assert_same
from tests.graph.test_table_captured import DATA_SIZED, usual_dtype
from tests.ops.table import Fixed, all_rows
from tests.ops.test_table import make_operands

_ERRORS = RuntimeError, IndexError, ValueError, TypeError


def is_outside_the_graph(library, sizes):
    """Whether a loaded model would leave these sizes to eager code too."""
    values = {symbol.serial: size for symbol, size in zip(library.frozen.sizes.values(), sizes)}
    if library.frozen.assumptions.broken_condition(values) is not None:
        return True
    try:
        library.frozen.assumptions.check_rules(values)
    except _ERRORS:
        return True
    return False


def compare(library, row, sample):
    """Gives whether it ran."""
    operands = make_operands(gw, row, sample, usual_dtype(row))
    arrays = [each.numpy().copy() for each in operands]
    code, outputs = library.attempt(*arrays)
    try:
        expected = [each for each in leaves(row.call(gw, *operands)) if each is not None]
    except _ERRORS:
        assert code != 0
        return False
    if code:
        assert library.workspace_bytes(*library.sizes_of(arrays)) < 0
        assert is_outside_the_graph(library, library.sizes_of(arrays))
    else:
        assert_same([gw.from_numpy(each.copy()) for each in outputs], expected)
    return not code


def export(row, sample, named, folder):
    """None if the export is refused, which it may be only for these reasons. Equal sizes share a name."""
    operands = make_operands(gw, row, sample, usual_dtype(row))
    specs = [gw.TensorSpec([f"n{n}" if n in named else n for n in x.shape], x.dtype) for x in operands]
    model = functools.partial(lambda call, *tensors: call(gw, *tensors), row.call)
    try:
        return Library(model, specs, folder, example_sizes={f"n{n}": n for n in named})
    except (gw.deploy.ExportError, gw.CaptureError) as error:
        assert re.search("returns tensors|works only if the size|depends on data, and a graph", str(error))
        return None


@pytest.mark.sampled(90)
@pytest.mark.parametrize("names", ["first", "all"])
@pytest.mark.parametrize(
    "row", [row for row in all_rows() if row.name not in DATA_SIZED], ids=lambda row: row.name
)
def test_a_row_matches_eager_or_is_refused(row, names, tmp_path):
    sample = row.samples[0]
    shapes = [shape for shape in sample if not isinstance(shape, Fixed)]
    taps = shapes[1][2:] if row.name.startswith("conv") else ()  # named, they have hundreds of cases
    sizes = list(dict.fromkeys(n for shape in shapes for n in shape if n > 1 and n not in taps))
    named = sizes[:1] if names == "first" else sizes
    if not (library := export(row, sample, named, tmp_path)):
        assert not list(tmp_path.glob("*/*"))
        return
    assert compare(library, row, sample)
    fixed = {n for each in sample if isinstance(each, Fixed) for n in gw.tensor(each.array).shape}
    for old in set(named) - fixed:
        for new in (1, 2, 70):
            resized = [
                s if isinstance(s, Fixed) else tuple(new if n == old else n for n in s) for s in sample
            ]
            compare(library, row, resized)
