"""What well-known graphs become, that they still give eager's values, and where their buffers go."""

import math

import numpy as np
import pytest

import gradwell as gw
import gradwell.nn.functional as F
from gradwell.graph import ir
from gradwell.graph.passes import optimize
from gradwell.graph.program import Program
from gradwell.kernels.epilogue import takes_epilogue


@pytest.fixture(autouse=True)
def seeded():
    gw.manual_seed(0)


def agree(captured, function, *arguments):
    """The results, and what is left in the arguments, are eager's."""
    mine, theirs = ([each.clone() for each in arguments] for _ in range(2))
    found, wanted = (
        [*(each if isinstance(each, tuple) else [each]), *given]
        for each, given in ((captured(*mine), mine), (function(*theirs), theirs))
    )
    for a, b in zip(found, wanted, strict=True):
        assert (a.dtype, a.stride()) == (b.dtype, b.stride())
        np.testing.assert_allclose(a.numpy(), b.numpy(), rtol=1e-5, atol=1e-5)


def checked(function, *arguments):
    captured = gw.function(function)
    agree(captured, function, *arguments)
    return captured.graph(*arguments)


def optimized(graph):
    return optimize(graph._contents()[0])


def program_of(function, *arguments):
    return Program(optimized(gw.function(function).graph(*arguments)), {})


def softmax(x):
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)


def softmax_in_place(x):
    x -= x.amax(-1, keepdim=True)
    x.exp_()
    x /= x.sum(-1).unsqueeze(-1)
    return x


def layer_norm(x, weight, bias):
    centered = x - x.mean(-1, keepdim=True)
    return centered * ((centered * centered).mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias


def gelu(x):
    return 0.5 * x * (1 + gw.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def kept_difference(x, y):
    difference = x - y
    return difference, (difference**2).sum(0)


def accumulate(total, x, w):
    total += x @ w
    return total


ONE_KERNEL = {
    "gelu": (gelu, [(33, 70)]),
    "squared error": (lambda x, y: ((x - y) ** 2).mean(), [(301, 77), (301, 77)]),
    "length": (lambda x: (x * x).sum(1).sqrt(), [(9, 70)]),
    "a reduction that also stores": (kept_difference, [(301, 77), (77,)]),
    "softmax": (softmax, [(301, 77)]),
    "softmax of heads": (softmax, [(2, 3, 101, 77)]),
    "softmax in place": (softmax_in_place, [(301, 77)]),
    "layer norm": (layer_norm, [(301, 77), (77,), (77,)]),
    "linear and relu": (lambda x, w, b: F.linear(x, w, b).relu(), [(211, 300), (77, 300), (77,)]),
    "scale and residual": (lambda x, w, s: x + F.linear(x, w, s) * s * 0.5, [(2, 101, 77), (77, 77), (77,)]),
    "a product that is kept": (lambda x, w: (h := x @ w, h.relu()), [(211, 30), (30, 77)]),
    "a product added in place": (accumulate, [(211, 77), (211, 30), (30, 77)]),
    "a product with one row": (lambda x, w: (x @ w).relu(), [(1, 30), (30, 77)]),
    "convolution and relu": (lambda x, w: F.conv2d(x, w).relu(), [(2, 3, 9, 400), (5, 3, 3, 3)]),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_becomes_one_kernel(name):
    function, shapes = ONE_KERNEL[name]
    assert len(checked(function, *[gw.randn(shape) for shape in shapes]).kernels()) == 1


@pytest.mark.parametrize("memory_format", [gw.contiguous_format, gw.channels_last])
@pytest.mark.parametrize("top", [1.0, math.inf])
def test_winograd_runs_its_epilogue_also_when_it_falls_back(memory_format, top):
    x, w = gw.randn(2, 16, 12, 12).contiguous(memory_format=memory_format), gw.randn(16, 16, 3, 3)
    x[1, 3, 5, 5] = top
    graph = checked(lambda x, w: (F.conv2d(x, w, padding=1) * 0.5 + x).relu(), x, w)
    assert graph.kernels() == ["conv2d+mul+add+relu"]


def test_an_epilogue_compiles_no_new_product():
    x, w = gw.randn(211, 30), gw.randn(30, 77)
    (plain,), (fused,) = (program_of(f, x, w).kernels for f in (gw.matmul, lambda x, w: (x @ w).relu()))
    assert takes_epilogue(plain) and fused.code is plain.code


def test_an_epilogue_raises_its_own_error():
    divide = gw.function(lambda x, w: 7 // (x @ w).long())
    with pytest.raises(RuntimeError, match="division by zero"):
        divide(gw.zeros(5, 30), gw.ones(30, 77))


def test_a_training_step_fuses_activations_and_updates_in_place():
    model = gw.nn.Sequential(gw.nn.Linear(8, 32), gw.nn.ReLU(), gw.nn.Linear(32, 10))
    optimizer = gw.optim.Adam(model.parameters())

    def step(x, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()

    graph = gw.function(step).graph(gw.randn(16, 8), gw.randint(10, (16,)))
    forward = ["matmul+relu", "matmul", "cross_entropy"]
    backward = ["class_loss_backward", "matmul+relu_backward", "matmul", "sum", "matmul", "sum"]
    assert graph.kernels() == forward + backward + ["add", "adam_update"] * 4
    body = optimized(graph)
    updates = [node for node in body.nodes if node.primitive.name == "adam_update"]
    assert all(ref.buffer.memory in body.inputs for node in updates for ref in node.results)


def test_repeated_and_dead_work_goes():
    def function(x):
        x.cumsum(0)
        return x.cumsum(1) + x.cumsum(1)

    assert checked(function, gw.randn(4, 5)).kernels() == ["cumsum", "add"]


def test_a_mask_is_made_once():
    graph = checked(lambda x: x.masked_fill(gw.ones(6, 6).tril() == 0, -1.0), gw.randn(6, 6))
    assert len(graph.kernels()) == 1 and "once:" in graph.explain()


@pytest.mark.parametrize(
    "function",
    [
        softmax,
        lambda x: (x * x).sum(1).sqrt(),
        lambda x: (x @ x.t()).relu(),
        lambda x: (x * 2).view(-1).abs(),
    ],
)
def test_fusion_serves_named_sizes(function):
    captured = gw.function(function, input_signature=[gw.TensorSpec(("rows", "columns"))])
    for shape in (301, 77), (20, 9), (2, 40000):
        agree(captured, function, gw.randn(shape))
    assert len(captured.graph().kernels()) == 1 and captured.capture_count == 1


def test_fusion_works_in_loops_and_branches_at_moving_offsets():
    def function(xs, w, steps):
        out = gw.zeros(xs.shape)
        for t in range(steps):
            if xs[t, 0, 0] > 0:
                out[t] = softmax(xs[t])
            else:
                out[t] = (xs[t] @ w).relu()
        return out

    xs = gw.randn(4, 301, 77)
    xs[:, 0, 0] = gw.tensor([1.0, -1.0, 1.0, -1.0])
    kernels = checked(function, xs, gw.randn(77, 77), gw.tensor(4)).kernels()
    assert "amax+sub+exp+sum+true_divide+copy" in kernels and "matmul+relu+copy" in kernels


def test_a_fused_sum_has_eagers_bits_on_any_number_of_threads():
    def function(x, y):
        return ((x - y) ** 2).mean()

    x, y, threads = gw.rand(3_000_001), gw.rand(3_000_001), gw.get_num_threads()
    try:
        for count in 1, 3:
            gw.set_num_threads(count)
            assert gw.function(function)(x, y).item() == function(x, y).item()
    finally:
        gw.set_num_threads(threads)


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (lambda x: x.exp() + x[0].sin(), (8, 8), "not legal: their shapes differ"),
        (lambda x: (y := x.exp()) + y.t(), (8, 8), "not legal: an element that one writes is another"),
        (lambda x: x.exp().var(), (8, 8), "not legal: var reads more than each element once"),
        (lambda x: x.exp().sum(0), (99, 4), "not profitable: runs of 4 elements are too short"),
        (lambda x: x - x.sum(1), (8, 8), "not legal: a row that one writes is another row"),
        (lambda x: x - x.sum(0), (8, 8), "not legal: they share no outer loop"),
        (softmax, (2, 40000), "not profitable: a row is too long"),
        (lambda x: x.add_(x @ x), (8, 8), "not legal: the epilogue writes what the product is still reading"),
        (lambda x: x @ x + x.t(), (8, 8), "not legal: an operand lies in memory differently"),
        (lambda x: x.exp().cumsum(0), (8, 8), "no kernel does both"),
    ],
)
def test_a_refusal_has_its_reason(function, shape, reason):
    assert reason in gw.function(function).graph(gw.ones(shape)).explain()


@pytest.mark.parametrize("layer", [lambda x: x.cumsum(1).exp(), lambda x: softmax(x.cumsum(1))])
def test_buffers_are_reused(layer):
    def function(x):
        for _ in range(6):
            x = layer(x)
        return x

    x = gw.randn(301, 77)
    assert program_of(function, x).arena_bytes <= 2 * 4 * x.numel() + 128


def test_rows_are_written_over_their_dead_input():
    assert program_of(lambda x: softmax(x.cumsum(1)), gw.randn(301, 77)).arena_bytes == 0


def test_a_slice_write_touches_only_its_slice():
    def function(cache, xs):
        for t in range(8):
            cache[t] = xs[t].exp()

    body = optimized(
        checked(lambda cache, xs: (function(cache, xs), xs + 1)[1], gw.zeros(64, 5), gw.randn(8, 5))
    )
    writes = [node for node in body.nodes if isinstance(node, ir.Apply) and node.overwritten]
    assert len(writes) == 8 and len(body.nodes) == 9
    assert all(
        ref.layout.numel == 5 and ref.buffer.memory in body.inputs for n in writes for ref in n.results
    )
