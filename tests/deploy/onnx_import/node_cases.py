"""Runs one of ONNX's node cases through `gw.deploy.load`, and judges it as ONNX's own runner does."""

import numpy as np
import onnx
from onnx import numpy_helper

import gradwell as gw


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def passes(path, data_sets, rtol, atol):
    """False for a refusal. A wrong result, or any other error, raises."""
    try:
        model = gw.deploy.load(path)
        results = [model(*map(_array, inputs)) for inputs, _ in data_sets]
    except NotImplementedError:
        return False
    for found, (_, expected) in zip(results, data_sets):
        for tensor, wanted in zip(found if model.returns_tuple else [found], map(_array, expected), strict=True):
            array = tensor.numpy()
            assert (array.dtype, array.shape) == (wanted.dtype, wanted.shape)
            if tensor.dtype is gw.bfloat16:  # the runner allows it two steps of its own
                np.testing.assert_allclose(array.astype("f"), wanted.astype("f"), max(rtol, 2**-6), atol)
            else:
                np.testing.assert_allclose(array, wanted, rtol, atol)
    return True
