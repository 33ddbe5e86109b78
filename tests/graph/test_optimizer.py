"""What well-known graphs become, that they still give eager's values, and where their buffers go."""

import math

import numpy as np
import pytest

import gradwell as gw
import gradwell.nn.functional as F
from benchmarks.workloads import training_step
from gradwell.compiler.target import host_targets
from gradwell.graph import ir, passes
from gradwell.graph.passes import optimize
from gradwell.graph.passes.walks import is_same
from gradwell.graph.program import Program
from gradwell.graph.symbols import symbols_in
from gradwell.kernels.epilogue import takes_epilogue
from gradwell.runtime.targets import use_target
from tests.graph.compare import assert_same, check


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


# Layouts


def applied(graph):
    return [node for node in ir.walk(optimized(graph).nodes) if isinstance(node, ir.Apply)]


def turned_convolutions(graph):
    """For each convolution or gradient of one, whether its first operand is channels-last."""
    nodes = [node for node in applied(graph) if node.primitive.name.startswith("conv2d")]
    return [is_same(node.operands[0].layout.strides[1], 1) for node in nodes]


def convolve(x, w):
    return F.conv2d(x, w, padding=1)


def images_and_filters(channels=19):
    return gw.randn(3, channels, 9, 11).double(), gw.randn(channels, channels, 3, 3).double() / 13


def written_through_slices(h):
    h[1:, 2:9, 1:, :4] *= h[:2, 10:17, :8, 7:] * 2
    return h


def in_a_loop(h, w):
    for _ in range(gw.tensor(3)):
        h = convolve(h, w).tanh() if h.sum() > 0 else h - convolve(h, w).relu()
    return h


# What lies between two convolutions, and whether the last of them gets its input channels-last.
BETWEEN = {
    "relu in place": (lambda h, w: h.relu_(), True),
    "a residual": (lambda h, w: h + convolve(h.relu(), w), True),
    "batch norm": (lambda h, w: F.batch_norm(h, None, None, w[:, 0, 0, 0], training=True), True),
    "poolings": (lambda h, w: F.avg_pool2d(F.max_pool2d(h, 2, 1), 3, 2, 1), True),
    "a gate for each channel": (lambda h, w: h * h.mean((2, 3), keepdim=True).sigmoid(), True),
    "a mask and its positions": (lambda h, w: h.where(h > 0, h.argmax(1, keepdim=True) / 9), True),
    "a small operand": (lambda h, w: convolve(h, w) + h * w[:, 0, :1, :1].expand(19, 9, 1).cumsum(1), True),
    "slices": (lambda h, w: written_through_slices(h), True),
    "cat": (lambda h, w: gw.cat([h[:, 5:], h[:, :5].relu()], 1), True),
    "padding": (lambda h, w: F.pad(h, (1, 2, 0, 1), value=0.5), True),
    "a slice of the batch": (lambda h, w: h[1:], True),
    "a loop and a branch": (in_a_loop, True),
    "a view that mixes channels and pixels": (lambda h, w: h.view(3, 19, 11, 9), False),
    "a slice that only planes make dense": (lambda h, w: gw.cat([h, h], 1)[:1, 3:22], False),
    "a box that wraps around": (lambda h, w: h + h.as_strided((1, 19, 9, 11), h.stride(), 5), False),
    "a scan": (lambda h, w: h.cumsum(2), False),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_images_between_convolutions_are_channels_last_where_they_can_be(name):
    between, turns = BETWEEN[name]
    graph = checked(lambda x, w: convolve(between(convolve(x, w), w), w), *images_and_filters())
    assert turned_convolutions(graph)[-1] == turns


@pytest.mark.parametrize("name", BETWEEN)
def test_gradients_through_turned_images_are_eagers(name):
    def loss(x, w):
        return convolve(BETWEEN[name][0](convolve(x, w), w), w).square().mean()

    def inside(x, w):
        return gw.autograd.grad(loss(x, w), (x, w))

    arguments = [each.requires_grad_() for each in images_and_filters()]
    if name != "slices":  # that overwrites what its gradient needs
        assert_same(gw.function(inside)(*arguments), inside(*arguments), strides=True)
        check(loss, arguments)


@pytest.mark.parametrize(
    ("function", "channels"),
    [
        (lambda x, w: convolve(convolve(x, w).relu(), w), 3),
        (lambda x, w: (h := convolve(x, w).relu(), convolve(h, w)), 19),
        (lambda x, w: convolve(x.add_(convolve(x, w)), w), 19),
        (lambda x, w: convolve(x + convolve(x, w), w), 19),
    ],
)
def test_thin_images_and_those_that_the_caller_sees_stay_as_they_are(function, channels):
    assert turned_convolutions(checked(function, *images_and_filters(channels))) == [False, False]


def test_layouts_serve_named_sizes():
    x, w = images_and_filters()

    def function(x):
        return convolve(convolve(x, w).relu(), w)

    captured = gw.function(function, [gw.TensorSpec(("batch", 19, "height", "width"), gw.float64)])
    for shape in x.shape, (1, 19, 1, 1), (2, 19, 1, 30):
        agree(captured, function, gw.randn(shape).double())
    assert turned_convolutions(captured.graph()) == [False, True] and captured.capture_count == 1


@pytest.mark.parametrize("name", ["cnn", "resnet"])
def test_a_training_step_turns_its_images_in_no_more_memory(name, monkeypatch):
    graph = gw.function(training_step(gw, name, ragged=True)).graph()
    turned, program = turned_convolutions(graph), Program(optimized(graph), {})
    assert turned.count(False) == 2  # those that read the batch itself
    assert graph.kernels().count("to") == (2 if name == "cnn" else 0)  # at the flattening, each way
    monkeypatch.setattr(passes, "choose_layouts", lambda body: body)
    assert program.arena_bytes <= Program(optimized(graph), {}).arena_bytes


def test_a_turned_training_step_leaves_eagers_weights_and_gradients():
    def train(wrap):
        gw.manual_seed(0)
        nn = gw.nn
        model = nn.Sequential(
            nn.Conv2d(3, 17, 3), nn.BatchNorm2d(17), nn.ReLU(), nn.Conv2d(17, 17, 3, groups=17),
            nn.Conv2d(17, 21, 1, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(21 * 6, 5),
        ).double()  # fmt: skip
        optimizer = gw.optim.SGD(model.parameters(), lr=0.1)

        @wrap
        def step(x, labels):
            optimizer.zero_grad()
            F.cross_entropy(model(x), labels).backward()
            optimizer.step()

        for _ in range(3):
            step(*(batch := (gw.randn(5, 3, 13, 15).double(), gw.randint(5, (5,)))))
        assert wrap is not gw.function or turned_convolutions(step.graph(*batch)).count(False) == 2
        return dict(model.state_dict()), [each.grad for each in model.parameters()]

    assert_same(train(gw.function), train(lambda step: step), strides=True)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_an_lstm_keeps_its_projections_gates_and_their_gradients_in_one_place(bidirectional):
    layer, x = gw.nn.LSTM(3, 37, bidirectional=bidirectional), gw.randn(50, 19, 3)

    def gradients(x):
        return gw.autograd.grad(layer(x)[0].square().mean(), list(layer.parameters()))

    gates_bytes = 50 * 19 * 4 * 37 * 4 * (1 + bidirectional)
    assert Program(optimized(checked(gradients, x)), {}).arena_bytes < 2.1 * gates_bytes


# Packed weights


def constant(*shape):
    values = np.random.default_rng(0).normal(size=shape).astype(np.float32) / 20
    return lambda: gw.tensor(values)


@pytest.mark.parametrize("target", host_targets())
@pytest.mark.parametrize(("rows", "depth", "columns"), [(7, 67, 37), (211, 1101, 603), (2, 128, 128)])
def test_a_constant_is_packed_once_and_gives_eagers_bits(target, rows, depth, columns):
    weight, x, bias = constant(columns, depth), gw.randn(rows, depth), gw.randn(columns)

    def function(x, bias):
        return F.linear(x, w := weight(), bias).relu() @ w

    with use_target(target):
        captured = gw.function(function)
        assert gw.equal(captured(x, bias), function(x, bias))
    graph = captured.graph(x, bias)
    assert graph.kernels() == ["packed_matmul+relu", "packed_matmul"]
    assert [node.primitive.name for node in optimized(graph).prelude] == ["pack", "pack"]


@pytest.mark.parametrize("view", [lambda w: w[3:73, 5:], lambda w: w[::2, ::2], lambda w: w[:70].abs()])
def test_any_view_of_a_constant_is_packed_for_any_first_operand(view):
    weight = constant(140, 77)

    def function(x):
        w = view(weight())
        return x @ w, x[0].t().contiguous().t() @ w, x[:, ::2] @ w

    assert checked(function, gw.randn(3, 9, 70)).kernels().count("packed_matmul") == 3


@pytest.mark.parametrize(("depth", "columns"), [(700, 33), (67, 1101), (1101, 603)])
def test_one_row_of_a_named_batch_is_multiplied_by_the_packed_constant(depth, columns):
    weight, bias = constant(columns, depth), gw.randn(columns)

    def function(x):
        return (F.linear(x, weight(), bias) * bias).relu()

    captured = gw.function(function, [gw.TensorSpec(("batch", depth))])
    agree(captured, function, gw.randn(1, depth))
    assert captured.graph().kernels() == ["packed_matmul+mul+relu"]


def test_packing_compiles_no_new_product():
    x, weight = gw.randn(211, 30), constant(30, 77)
    (plain,), (packed,) = (
        program_of(gw.matmul, x, weight()).kernels,
        program_of(lambda x: x @ weight(), x).kernels,
    )
    assert packed.code is plain.code and packed.arguments[-1] == 1


def test_the_programs_for_named_sizes_share_one_packed_copy():
    weight = constant(70, 77)
    captured = gw.function(lambda x: x @ weight(), [gw.TensorSpec(("rows", 70))])
    for rows in 9, 1, 301:
        agree(captured, lambda x: x @ weight(), gw.randn(rows, 70))
    body = optimized(captured.graph())
    (size,) = symbols_in(body.inputs[0].layout.shape[0])
    first, second = (Program(body, {size: rows})._constants for rows in (2, 3))
    assert len(first) == 1 and first == second


def test_a_tensor_from_outside_is_never_packed_ahead():
    x, w = gw.randn(9, 70), gw.randn(70, 77)
    captured = gw.function(lambda x: x @ w)
    for _ in range(2):
        agree(captured, lambda x: x @ w, x)
        w.numpy()[:] += 1
    assert captured.graph(x).kernels() == ["matmul"]


def recurrence(h, w, steps):
    for _ in range(steps):
        h = (h @ w).tanh()
    return h


def test_a_loop_packs_what_it_never_writes_before_it_starts():
    def arguments(rows, width, steps):
        h, w = gw.randn(rows, width).double(), gw.randn(width, width).double() / 9
        return h.requires_grad_(), w.requires_grad_(), gw.tensor(steps)

    specs = [gw.TensorSpec(("rows", "width"), gw.float64), gw.TensorSpec(("width", "width"), gw.float64)]
    for signature, sizes in (None, (9, 77)), ([*specs, gw.TensorSpec((), gw.int64)], (1, 5)):
        calls = arguments(9, 77, 3), arguments(*sizes, 2), arguments(9, 77, 1)
        graph = check(recurrence, *calls, input_signature=signature).graph(*calls[0])
        assert "pack" in [
            node.primitive.name for node in optimized(graph).nodes if isinstance(node, ir.Apply)
        ]
        assert not [name for name in graph.kernels() if name.startswith("matmul")]


def test_a_loop_packs_again_what_it_writes():
    def function(h, w, steps):
        for _ in range(steps):
            h = recurrence(h, w, steps)
            w *= 0.5
        return h

    graph = checked(function, gw.randn(9, 77), gw.randn(77, 77) / 9, gw.tensor(3))
    (outer,) = [node for node in optimized(graph).nodes if isinstance(node, ir.Loop)]
    assert "pack" in [node.primitive.name for node in outer.body if isinstance(node, ir.Apply)]


def test_a_large_product_waits_while_its_operand_is_kept_anyway():
    def function(x, w):
        h = x.cumsum(0)
        early, total = h @ w, h.cumsum(1).sum()
        return (early.cumsum(0) * total).sum()

    kernels = gw.function(function).graph(gw.ones(4096, 64), gw.ones(64, 64)).kernels()
    assert kernels[:3] == ["cumsum", "cumsum", "matmul"]
