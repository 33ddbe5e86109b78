"""Comparisons with PyTorch."""

import ml_dtypes
import numpy as np
import torch

import gradwell as gw

# Relative and absolute. The absolute part is scaled by the largest expected value, since sums cancel.
TOLERANCES = {"float32": (2e-5, 1e-5), "float64": (1e-10, 1e-11)}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}
TOLERANCES |= {"float16": (2.0**-9, 2.0**-10), "bfloat16": (2.0**-6, 2.0**-7)}  # two roundings


def to_numpy(tensor):
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def to_gradwell(tensor):
    """A copy of a PyTorch tensor, with its strides where it is dense."""
    return gw.from_numpy(to_numpy(tensor.clone())).requires_grad_(tensor.requires_grad)


def assert_matches(actual, expected, strides=False):
    """The same structure, dtypes, shapes and, within rounding, values."""
    if isinstance(expected, tuple | list):
        assert isinstance(actual, tuple | list) and len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_matches(*pair, strides)
        return
    if not isinstance(expected, torch.Tensor):
        assert actual == expected or (actual != actual and expected != expected)
        return
    got, wanted = to_numpy(actual), to_numpy(expected)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if strides and wanted.size:
        steps = [[step for step, size in zip(t.stride(), t.shape) if size > 1] for t in (actual, expected)]
        assert steps[0] == steps[1]
    if wanted.dtype.name in TOLERANCES:
        relative, absolute = TOLERANCES[wanted.dtype.name]
        if wanted.itemsize == 2:
            got, wanted = got.astype(np.float32), wanted.astype(np.float32)
        scale = np.clip(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 1, 100)
        np.testing.assert_allclose(got, wanted, rtol=relative, atol=absolute * scale)
    else:
        np.testing.assert_array_equal(got, wanted)
