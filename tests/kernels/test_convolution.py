import random

import numpy as np
import pytest
import torch

from gradwell.compiler.target import host_targets
from gradwell.compiler.types import SCALAR_TYPES
from gradwell.kernels.convolution import launches
from gradwell.kernels.convolution.launches import Convolution, Operand, choose_path
from gradwell.runtime.native import get_num_threads, set_num_threads
from gradwell.runtime.targets import use_target

# PyTorch's threads spin between calls, which makes these tests several times slower on a busy machine.
torch.set_num_threads(1)

FASTEST, *_ = host_targets()
*_, PLAINEST = host_targets()
# Of the largest result. Winograd's transforms cost about one digit.
TOLERANCE = {"float32": 2e-5, "float64": 1e-13}
MARGIN = 64


def describe(dtype, x, w, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1, last=(False,) * 3):
    sizes = [
        (size + 2 * pad - gap * (taps - 1) - 1) // step + 1
        for size, taps, step, pad, gap in zip(x[2:], w[2:], stride, padding, dilation)
    ]
    operands = map(Operand, (x, w, (x[0], w[0], *sizes)), last)
    return Convolution(SCALAR_TYPES[dtype], *operands, stride, padding, dilation, groups)


def place(operand, dtype, values=np.nan):
    """An array with the operand's strides, between margins of NaN that show a stray read or write."""
    memory = np.full(np.prod(operand.shape) + 2 * MARGIN, np.nan, dtype)
    strides = [stride * memory.itemsize for stride in operand.strides]
    array = np.ndarray(operand.shape, dtype, memory, MARGIN * memory.itemsize, strides)
    array[...] = values
    return array


def random_arrays(convolution, seed=0):
    generator, dtype = np.random.default_rng(seed), repr(convolution.dtype)
    x, w, g = (
        place(operand, dtype, generator.standard_normal(operand.shape))
        for operand in (convolution.input, convolution.weight, convolution.output)
    )
    return x, w, generator.standard_normal(len(w)).astype(dtype), g


def run(convolution, x, w, bias, g):
    y, dx, dw = (place(each, x.dtype) for each in (convolution.output, convolution.input, convolution.weight))
    launches.prepare_forward(convolution, True)(*(a.ctypes.data for a in (x, w, bias, y)))
    launches.prepare_input_gradient(convolution)(*(a.ctypes.data for a in (g, w, dx)))
    launches.prepare_weight_gradient(convolution)(*(a.ctypes.data for a in (x, g, dw)))
    for result in (y, dx, dw):
        assert np.isnan(result.base[:MARGIN]).all() and np.isnan(result.base[-MARGIN:]).all()
    return y, dx, dw


def run_pytorch(convolution, *arrays):
    x, w, bias, g = (torch.tensor(np.ascontiguousarray(a, np.float64), requires_grad=True) for a in arrays)
    c = convolution
    y = torch.nn.functional.conv2d(x, w, bias, c.stride, c.padding, c.dilation, c.groups)
    return [result.detach().numpy() for result in (y, *torch.autograd.grad(y, (x, w), g))]


def check(convolution, arrays=None):
    arrays = arrays or random_arrays(convolution)
    results = zip(("output", "input", "weight"), run(convolution, *arrays), run_pytorch(convolution, *arrays))
    for name, actual, expected in results:
        allowed = TOLERANCE[actual.dtype.name] * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, err_msg=f"{name} of {convolution}")


def sample(path, dtype, chance):
    def pair(*choices):
        return chance.choice(choices), chance.choice(choices)

    while True:
        groups, channels = chance.choice([1, 1, 2, 3]), pair(1, 2, 3, 7, 8, 12, 16, 21, 40, 70)
        taps, stride, dilation = pair(1, 1, 2, 3, 3, 5, 7), pair(1, 1, 2, 2, 3, 4), pair(1, 1, 1, 2, 3)
        if path == "depthwise":
            groups, channels = channels[0], (1, 1)
        if path == "winograd":
            channels, taps, stride, dilation = pair(16, 17, 24, 35, 64, 67, 140), (3, 3), (1, 1), (1, 1)
        x = (chance.choice([1, 2, 5]), groups * channels[0], *pair(1, 2, 4, 7, 8, 13, 16, 30))
        w = (groups * channels[1], channels[0], *taps)
        last = [chance.random() < 0.5 for _ in range(3)]
        convolution = describe(dtype, x, w, stride, pair(0, 0, 1, 1, 2, 4), dilation, groups, last)
        if min(convolution.output.shape) > 0 and choose_path(convolution) == path:
            return convolution


@pytest.mark.parametrize("path", ["direct", "depthwise", "winograd"])
@pytest.mark.parametrize(
    ("target", "dtype"), [(FASTEST, "float32"), (FASTEST, "float64"), (PLAINEST, "float32")]
)
def test_random_convolutions_and_their_gradients_match_pytorch(target, dtype, path, sweep):
    chance = random.Random(f"{path} {dtype} {target}")
    with use_target(target):
        for _ in range((20 if path == "winograd" else 50) * (10 if sweep else 1)):
            check(sample(path, dtype, chance))


LARGE = {
    "wide filters on few tiles": ("winograd", (6, 300, 4, 4), (270, 300, 3, 3), (1, 1), (1, 1)),
    "wide filters on several boxes": ("winograd", (3, 200, 24, 20), (180, 200, 3, 3), (1, 1), (1, 1)),
    "rows longer than a box of tiles": ("winograd", (1, 16, 11, 301), (20, 16, 3, 3), (1, 1), (1, 1)),
    "rows longer than a box of pixels": ("direct", (2, 3, 5, 901), (5, 3, 3, 3), (1, 2), (1, 1)),
    "stem": ("direct", (2, 3, 64, 64), (64, 3, 7, 7), (2, 2), (3, 3)),
    "patch embedding": ("direct", (2, 3, 80, 96), (24, 3, 16, 16), (16, 16), (0, 0)),
    "deep pointwise": ("direct", (3, 600, 14, 14), (300, 600, 1, 1), (1, 1), (0, 0)),
    "strided pointwise": ("direct", (5, 64, 15, 16), (128, 64, 1, 1), (2, 2), (0, 0)),
    "strided": ("direct", (9, 130, 16, 16), (260, 130, 3, 3), (2, 2), (1, 1)),
    "depthwise": ("depthwise", (3, 50, 40, 150), (50, 1, 3, 3), (1, 1), (1, 1), (1, 1), 50),
}


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", LARGE)
def test_convolutions_of_many_blocks_match_pytorch(name, last):
    path, *shapes = LARGE[name]
    convolution = describe("float32", *shapes, last=[last] * 3)
    assert choose_path(convolution) == path
    check(convolution)


@pytest.mark.parametrize("name", LARGE)
def test_the_number_of_threads_changes_no_bit(name):
    convolution = describe("float32", *LARGE[name][1:])
    arrays, before, results = random_arrays(convolution), get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            set_num_threads(threads)
            results.append([result.tobytes() for result in run(convolution, *arrays)])
    finally:
        set_num_threads(before)
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38])
def test_winograd_keeps_an_extreme_value_to_the_results_that_read_it(value):
    convolution = describe("float32", (2, 16, 14, 14), (16, 16, 3, 3), padding=(1, 1))
    assert choose_path(convolution) == "winograd"
    x, w, bias, g = random_arrays(convolution)
    w /= 8
    g /= 8
    x[1, 3, 5, 6] = value
    check(convolution, (x, w, bias, g))
