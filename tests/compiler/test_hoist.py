import numpy as np
import pytest

from gradwell.compiler import ir
from gradwell.compiler.language import lanes
from gradwell.compiler.pipeline import lower
from gradwell.compiler.target import TARGETS, X86_64
from gradwell.compiler.types import float32
from gradwell.runtime.kernel import Bound, Kernel, Late, buffer_of

FLOATS = Late(float32.pointer)


def inside_first_loop(function, *arguments, target=X86_64):
    lowered = lower(Kernel(function).translate(*arguments, target=target), target)
    loop = next(s for s in ir.walk(lowered.body) if isinstance(s, ir.For | ir.While))
    return [getattr(s, "operation", type(s).__name__) for s in ir.walk(loop.body)]


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_invariant_arithmetic_branches_and_splats_leave_a_vector_loop(target):
    def scale(x, rate, n):
        for i in lanes(n):
            x[i] = x[i] * (1 / rate if rate > 0 else rate * rate)

    assert inside_first_loop(scale, FLOATS, 0.5, 9, target=target) == ["Load", "mul", "Store"]


def test_a_branch_that_depends_on_the_loop_stays():
    def choose(x, flag, n):
        for i in range(n):
            x[i] = i if flag > 0 else 0

    assert "If" in inside_first_loop(choose, FLOATS, 1, 9)


def test_cheap_work_leaves_a_branch_and_a_division_does_not():
    def rarely(x, rate, n):
        for i in range(n):
            if x[i] < 0:
                x[i] = rate * rate + x[0] * (1 / rate)

    assert inside_first_loop(rarely, FLOATS, 0.5, 9) == [
        "Load",
        "lt",
        "If",
        "Load",
        "div",
        "mul",
        "add",
        "Store",
    ]


def counted(x, out, n):
    total = 0.0
    for _ in range(n):
        total += x[0] * 2
    out[0] = total


def repeated(x, out, n):
    total = 0.0
    while n > 0:
        total += x[0] * 2
        n -= 1
    out[0] = total


def nested(x, out, n):
    total = 0.0
    for _ in range(n):
        for _ in range(2):
            total += x[0]
    out[0] = total


def on_lanes(x, out, n):
    total = 0.0
    for _ in lanes(n):
        total += x[0] * 2
    out[0] = total


@pytest.mark.parametrize("function", [counted, repeated, nested, on_lanes])
def test_a_load_leaves_a_loop_that_only_reads_and_runs_only_if_the_loop_does(function):
    assert "Load" not in inside_first_loop(function, FLOATS, FLOATS, 9)
    x, out = np.array([3], "float32"), np.ones(1, "float32")
    Kernel(function)(Bound(float32.pointer, 0), buffer_of(out), 0)
    assert out[0] == 0
    Kernel(function)(buffer_of(x), buffer_of(out), 37)
    assert out[0] == 222


@pytest.mark.parametrize("function", [counted, repeated, nested])
def test_a_load_stays_where_a_signal_handler_can_run(function):
    lowered = lower(Kernel(function, is_users=True).translate(FLOATS, FLOATS, 9, target=X86_64), X86_64)
    loop = next(s for s in ir.walk(lowered.body) if isinstance(s, ir.For | ir.While))
    assert any(isinstance(s, ir.Load) for s in ir.walk(loop.body))


def test_a_load_stays_in_a_loop_that_writes():
    def grow(x, y, n):
        for i in range(n):
            y[i] = x[0] + 1

    values = np.zeros(3, "float32")
    Kernel(grow)(buffer_of(values), buffer_of(values), 3)
    assert values.tolist() == [1, 2, 2]


def test_a_load_stays_behind_the_check_that_guards_it():
    def guarded(x, out, size, n):
        total = 0.0
        for _ in range(n):
            assert size > 0, "empty"
            total += x[0]
        out[0] = total

    with pytest.raises(AssertionError, match="empty"):
        Kernel(guarded)(Bound(float32.pointer, 0), buffer_of(np.zeros(1, "float32")), 0, 5)
