"""ONNX's own cases for each operator. Building them all takes ten seconds, so that is for a sweep."""

import importlib
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node
from onnx.backend.test.loader import load_model_tests

import gradwell as gw

_LEAST_PASSING = 1889  # of the 2,228 in onnx 1.24
_WHOLLY_SUPPORTED = ("Resize", "ConvTranspose", "LSTM", "GRU", "Einsum", "ScatterND")


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def passes(path, data_sets, rtol, atol):
    """False for a refusal. A wrong result, or any other error, raises. It judges as ONNX's runner does."""
    try:
        model = gw.deploy.load(path)
        results = [model(*map(_array, inputs)) for inputs, _ in data_sets]
    except NotImplementedError:
        return False
    for found, (_, expected) in zip(results, data_sets):
        for tensor, wanted in zip(
            found if model.returns_tuple else [found], map(_array, expected), strict=True
        ):
            array = tensor.numpy()
            assert (array.dtype, array.shape) == (wanted.dtype, wanted.shape)
            if tensor.dtype is gw.bfloat16:  # the runner allows it two steps of its own
                np.testing.assert_allclose(array.astype("f"), wanted.astype("f"), max(rtol, 2**-6), atol)
            else:
                np.testing.assert_allclose(array, wanted, rtol, atol)
    return True


def _run(case, folder):
    (folder / "case.onnx").write_bytes(case.model.SerializeToString())
    return passes(folder / "case.onnx", case.data_sets, case.rtol, case.atol)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("resize", "resize_downsample_scales_cubic_antialias"),
        ("convtranspose", "convtranspose_output_shape"),
        ("lstm", "lstm_with_peepholes"),
        ("gru", "gru_batchwise"),
        ("einsum", "einsum_batch_matmul"),
        ("scatternd", "scatternd_max"),
        ("dft", "dft_axis"),
        ("slice", "slice_neg_steps"),
        ("logsoftmax", "logsoftmax_small_log_probability_float32_axis_1"),
    ],
)
def test_a_sample_of_the_node_cases_passes(module, name, tmp_path):
    importlib.import_module(f"{node.__name__}.{module}")  # which builds its cases
    (case,) = [each for each in node._NodeTestCases if each.name == f"test_{name}"]
    assert _run(case, tmp_path)


def test_every_node_case_passes_or_is_refused(sweep, tmp_path):
    if not sweep:
        pytest.skip("needs --sweep")
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    refused, wrong = [], {}
    for case in cases:
        try:
            refused += [] if _run(case, tmp_path) else [case]
        except Exception as error:
            wrong[case.name] = repr(error)[:300]
    passing = len(cases) - len(refused) - len(wrong)
    print(f"onnx {onnx.__version__}: {passing} of {len(cases)} pass, {len(refused)} are refused")
    assert not wrong
    assert passing >= _LEAST_PASSING
    assert not [each.name for each in refused if each.model.graph.node[0].op_type in _WHOLLY_SUPPORTED]
