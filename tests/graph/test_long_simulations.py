"""A step that touches one row of a long history costs one row, in the gradient too."""

import math

import numpy as np
import pytest

import gradwell as gw
from gradwell.graph import ir, memory_plan
from gradwell.graph.guards.watcher import Watcher
from gradwell.graph.passes import optimize
from gradwell.graph.passes.pointwise import is_pointwise, result_refs
from gradwell.graph.program import Program
from gradwell.utils.checkpoint import checkpoint
from tests.graph.compare import assert_same, check

STEPS, WIDTH = 6, 5
WHOLE = (STEPS + 1) * WIDTH


def started(x):
    u = gw.zeros(STEPS + 1, WIDTH)
    u[0] = x
    return u


def step(u, x, t):
    u[t + 1] = (u[t] + x).sin()


def in_a_loop(x, count):
    u = started(x)
    for t in range(count):
        step(u, x, t)
    return u


def two_histories(x, count):
    u, v = started(x), started(x * 2)
    for t in range(count):
        step(u, v[t], t)
        step(v, u[t + 1], t)
    return u + v


def in_a_branch(x, count):
    u = started(x)
    for t in range(count):
        if t % 3 != 2:
            step(u, x, t)
    return u


def on_both_sides(x, count):
    u = started(x)
    for t in range(count):
        if t % 2 == 0:
            step(u, x, t)
        else:
            u[t + 1] = u[t] + x
    return u


def with_a_break(x, count):
    u = started(x)
    for t in range(count):
        if t == 4:
            break
        step(u, x, t)
    return u


def in_nested_loops(x, count):
    u = started(x)
    for outer in range(count // 2):
        for t in range(2 * outer, 2 * outer + 2):
            step(u, x, t)
    return u


def read_in_a_branch(x, count):
    u = started(x).cos()
    for t in range(count):
        if t % 2 == 0:
            x = (x + u[t]).sin()
    return x


def read_in_nested_loops(x, count):
    u = started(x).cos()
    for outer in range(count):
        for t in range(outer):
            x = (x + u[t]).sin()
    return x


def read_in_a_checkpoint(x, count):
    u = started(x).cos()
    for t in range(count):
        x = checkpoint(lambda x, t: (x + u[t]).sin(), x, t)
    return x


@gw.kernel
def advance(u, x, t):
    for i in gw.parallel(len(x)):
        u[t + 1, i] = math.sin(u[t, i] + x[i])


def by_a_kernel_whose_result_may_be_unused(x, count):
    u = started(x)
    for t in range(count):
        advance(u, x, t)
    return u * 2 if count > 2 else started(x)


SIMULATIONS = [
    in_a_loop,
    two_histories,
    in_a_branch,
    on_both_sides,
    with_a_break,
    in_nested_loops,
    read_in_a_branch,
    read_in_nested_loops,
    read_in_a_checkpoint,
    by_a_kernel_whose_result_may_be_unused,
]


def state():
    return gw.tensor(np.linspace(-1, 1, WIDTH), dtype=gw.float32, requires_grad=True)


def whole_passes(nodes):
    """The copies, fills and sums of a whole history."""
    return [
        node.primitive.name
        for node in ir.walk(nodes)
        if is_pointwise(node) and any(ref.layout.numel >= WHOLE for ref in result_refs(node))
    ]


def whole_passes_in_loops(body):
    return whole_passes([node for node in ir.walk(body.nodes) if isinstance(node, ir.Loop)])


@pytest.mark.parametrize("simulation", SIMULATIONS)
def test_a_reverse_loop_never_passes_over_the_whole_history(simulation):
    def gradient(x, count):
        return gw.autograd.grad(simulation(x, count).square().sum(), x)

    captured = gw.function(gradient)
    for count in map(gw.tensor, (STEPS, 2)):
        assert_same(captured(state(), count), gradient(state(), count))
    assert whole_passes_in_loops(optimize(captured.graph(state(), count)._contents()[0])) == []


@pytest.mark.parametrize("simulation", [in_a_loop, in_a_branch, in_nested_loops])
def test_nor_does_it_when_eager_code_asks_for_the_gradient(simulation):
    captured = check(simulation, *[(state(), gw.tensor(count)) for count in (STEPS, 0)])
    pullback, _ = captured(state(), gw.tensor(STEPS)).grad_fn.programs((0,))
    assert whole_passes_in_loops(pullback.body) == []


def one_gradient_for_two_tensors(x, y, count):
    u, v = x * 1, y * 1
    for t in range(count):
        if t != 1:
            u[t] = (v[t] + y[0]).sin()
            v += u
        u += v
    return u + v, u


def swapped_gradients(x, y, count):
    a, b = x, y
    for t in range(count):
        a, b = b, a + x * 2
        if t == 1:
            a, b = b + y, a
    return a, b, x * y


def borrowed_by_what_never_runs(x, y, count):
    a, b = x.sin(), y
    for t in range(count):
        for _ in range(t):
            b = b + a[t]
    return (b if count > 1 else y) + a * a


@pytest.mark.parametrize(
    "function", [one_gradient_for_two_tensors, swapped_gradients, borrowed_by_what_never_runs]
)
def test_gradients_that_share_or_trade_memory_are_the_eager_ones(function):
    check(
        function,
        *[(state(), (state() * 2).detach().requires_grad_(), gw.tensor(count)) for count in (0, 1, 3)],
    )


def test_a_gradient_passes_through_unrolled_branches_where_it_lies():
    def passes(steps):
        def gradient(x):
            u = started(x)
            for t in range(steps):
                if x[t] < 0.25:
                    step(u, x, t)
            return gw.autograd.grad(u.square().sum(), x)

        return whole_passes(optimize(gw.function(gradient).graph(state())._contents()[0]).nodes)

    assert passes(4) == passes(1)


def test_a_captured_step_takes_over_its_gradient_unless_something_else_has_it():
    def written(u, x, t):
        step(u, x, t)

    def gradient(advance):
        x, seed, addresses = state(), gw.ones(STEPS + 1, WIDTH), []
        u = started(x)
        for t in range(3):
            u.register_hook(lambda grad: addresses.append(grad.data_ptr()))
            advance(u, x, t)
        (found,) = gw.autograd.grad(u, x, seed)
        assert seed.eq(1).all()
        assert len(addresses) == 3 and len(set(addresses)) == 1
        return found

    assert_same(gradient(gw.function(written)), gradient(written))


def test_many_buffers_of_one_size_are_placed_in_bundles_and_waste_little(monkeypatch):
    def gradient(x):
        y = x
        for _ in range(40):
            y = y + y.flip(0).sin() / 100
        return gw.autograd.grad(y.sum(), x)

    captured, packed, pack = gw.function(gradient), [], memory_plan._pack
    body = optimize(captured.graph(state())._contents()[0])
    monkeypatch.setattr(
        memory_plan, "_pack", lambda lives, end: packed.append(len(lives)) or pack(lives, end)
    )
    singly = Program(body, {}).arena_bytes
    monkeypatch.setattr(memory_plan, "_MOST_PACKED_SINGLY", 0)
    monkeypatch.setattr(memory_plan, "_BUNDLES", 8)
    assert Program(body, {}).arena_bytes <= 1.05 * singly
    assert packed[1] <= memory_plan._BUNDLES < 40 <= packed[0]
    assert_same(captured(state()), gradient(state()))


def test_recording_an_operation_is_hidden_from_the_guards_hook(monkeypatch):
    seen, on_call = set(), Watcher._on_call

    def noting(watcher, frame, module):
        seen.add(frame.f_code.co_qualname)
        on_call(watcher, frame, module)

    monkeypatch.setattr(Watcher, "_on_call", noting)
    gw.function(lambda x: started(x.sin())).graph(gw.ones(WIDTH))
    assert "started" in seen and "Trace._compute" not in seen
