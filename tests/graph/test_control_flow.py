"""Control flow on tensor values is one graph, with the eager values and gradients."""

import linecache
import random

import numpy as np
import pytest

import gradwell as gw
from gradwell.graph.errors import CaptureError
from tests.graph import compare
from tests.graph.test_rewriting import random_block


def vector(*values):
    return gw.tensor(values, dtype=gw.float64, requires_grad=True)


def assert_as_eager(function, inputs, **options):
    captured = gw.function(function, **options)
    for values in inputs:
        results = []
        for each in (function, captured):
            y = each(x := vector(*values))
            (y * y).sum().backward()
            results.append([y.tolist(), x.grad.tolist()])
        for expected, got in zip(*results):
            np.testing.assert_allclose(got, expected, rtol=1e-12)
    assert captured.capture_count == 1


def branches(x):
    if x.sum() > 4 and x.ndim == 1:
        temporary = x.sum()
        y = x * temporary
    elif not 0 < x.sum() < 4:
        return x * x
    else:
        temporary = x * 2
        y = temporary if x[0] > 0.7 or x[1] > 0.7 else x * 3
    return y + x


def loop_with_jumps(x):
    count = 0
    while x.sum() * x.sum() < 400:
        x, count = x * 2, count + 1
        if count == 1:
            continue
        if x.sum() < 0:
            break
        if count > 3:
            return x * 5
    else:
        x = x + 1
    return x * count


def unrolled_and_long(x):
    for scale in [2, 3, 4]:
        if x.sum() > 5:
            break
        x = x * scale
    for i in range(10**6):
        x = x + i
        if x.sum() > 20:
            break
    return x * i


def python_state(x):
    state, parts = {"scale": 1, "shift": x}, []

    def double():
        nonlocal x
        x = x * 2

    if x.sum() > 0:
        state["scale"] = 3
        parts.append(x)
    else:
        double()
        state["shift"] = x
        parts.append(x * x)
    return parts[0] * state["scale"] + state["shift"] + x


@gw.enable_grad()
def behind_a_decorator(x):
    while True:
        x = x * 2
        if (x * x).sum() > 50:
            return x


@pytest.mark.parametrize(
    "function", [branches, loop_with_jumps, unrolled_and_long, python_state, behind_a_decorator]
)
def test_every_path_is_the_eager_one(function):
    assert_as_eager(function, [(1, 2), (-1, -2), (3, 4), (0.25, 0.5), (30, 1)])


def recurrent(x):
    states = [x[0]]
    for t, row in enumerate(x):
        states.append(states[-1] * row + t)
    backwards = [each * 2 for each in reversed(states)]
    return gw.stack(backwards) * len(states) + states[-1]


def counts_to_a_size(x):
    assert len(x) < 9
    at, product = 0, x.sum()
    while at < len(x):
        product, at = product * x[at], at + 1
    return product + sum(a * b for a, b in zip(x, reversed(x)))


@pytest.mark.parametrize("function", [recurrent, counts_to_a_size])
def test_a_loop_over_a_named_size_is_one_graph(function):
    assert_as_eager(
        function, [(1, 2, 3), (2,), (1, 2, 3, 4, 5)], input_signature=[gw.TensorSpec(["n"], gw.float64)]
    )


def test_raise_and_assert_wait_for_the_run():
    @gw.function
    def checked(x):
        assert x.sum() < 10, "too large"
        if x.sum() > 0:
            y = x * 2
        else:
            raise ValueError("not positive")
        return y

    assert checked(vector(1, 2)).tolist() == [2, 4]
    with pytest.raises(AssertionError, match="too large"):
        checked(vector(10, 2))
    with pytest.raises(ValueError, match="not positive"):
        checked(vector(-1, -2))
    assert checked.capture_count == 1


def unset(x):
    if x.sum() > 0:
        y = x
    return y


def appends(x):
    parts = [x]
    while x.sum() > 0:
        parts.append(x)
    return gw.stack(parts)


def advances(x):
    scales = iter([1, 2])
    if x.sum() > 0:
        x = x * next(scales)
    return x * next(scales)


def swallows(x):
    try:
        y = x if x.sum() > 0 else x.sum()
    except Exception:
        y = x
    return y


def jumps_past_else(x):
    try:
        if x.sum() > 0:
            return x
    except KeyError:
        pass
    else:
        x = x * 2
    return x


def filters(x):
    return [each for each in x if each > 0]


@pytest.mark.parametrize(
    ("function", "offset", "words"),
    [
        (unset, 3, "only some paths"),
        (appends, 2, "how long the list `parts`"),
        (advances, 2, "`scales`"),
        (swallows, 2, "shape"),
        (jumps_past_else, 2, "past the `else`"),
        (filters, 1, "comprehension"),
    ],
)
def test_a_refusal_names_the_line(function, offset, words):
    with pytest.raises(CaptureError, match=words) as caught:
        gw.function(function)(vector(1, 2))
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno + offset} ")


def test_a_notebook_cell(monkeypatch):
    text = "def f(x):\n    return x * 2 if x.sum() > 0 else x * x\n"
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(True), "<cell 1>"))
    exec(compile(text, "<cell 1>", "exec"), namespace := {"__name__": "__main__"})
    assert_as_eager(namespace["f"], [(1, 2), (-1, -2)])


@pytest.mark.parametrize("seed", range(4))
def test_random_jumps_on_a_symbolic_counter(seed, tmp_path):
    block = random_block(random.Random(seed), 2, False, with_finally=False)
    lines = ["def g(a):", "b = 1", *block, "return -a\ndef f(n):", "a = 0", "for _ in range(n): a += 1"]
    (path := tmp_path / "program.py").write_text(text := "\n    ".join([*lines, "return n + g(a)\n"]))
    exec(compile(text, str(path), "exec"), namespace := {})
    captured = gw.function(function := namespace["f"])
    for n in map(gw.tensor, range(6)):
        assert captured(n).item() == function(n).item()
    assert captured.capture_count == 1


def test_a_state_may_start_as_none_in_a_loop_over_a_named_size():
    cell = gw.nn.LSTMCell(2, 3)

    def run(xs):
        state, outputs = None, []
        for x in xs:
            state = cell(x, state)
            outputs.append(state[0])
        return gw.stack(outputs, 1)

    calls = [(gw.rand(*each, 2, requires_grad=True),) for each in [(3, 2), (1, 1), (5, 4)]]
    compare.check(run, *calls, input_signature=[gw.TensorSpec(("length", "batch", 2))])


def test_in_equal_and_allclose_are_conditions():
    def run(x, n):
        for i in range(n):
            x = x * 2 if i in (0, 2) and not gw.equal(x, x * 0) else x + 1
        return x, 4 in x, gw.allclose(x, x + 1)

    compare.check(run, *[(gw.full((2,), value), gw.tensor(n)) for value, n in [(2.0, 1), (0.0, 4)]])


def test_a_counter_cannot_become_text():
    def run(x, n):
        for i in range(n):
            x = x + {"k1": 5}.get(f"k{i}", 0)
        return x

    with pytest.raises(gw.CaptureError, match="known only when the graph runs"):
        gw.function(run)(gw.ones(1), gw.tensor(2))
