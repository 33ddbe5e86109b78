"""Out-of-line functions, and the division that the back end keeps out of line."""

import numpy as np
import pytest

from gradwell.compiler import ir
from gradwell.compiler.backend.elf import undefined_symbols
from gradwell.compiler.errors import KernelError
from gradwell.compiler.language import lanes, out_of_line, parallel, scratch, tasks
from gradwell.compiler.pipeline import compile_function, lower, write_function
from gradwell.compiler.printer import format_function
from gradwell.compiler.target import TARGETS, X86_64, host_targets
from gradwell.compiler.types import int64
from gradwell.runtime.kernel import Kernel, Late, buffer_of
from gradwell.runtime.targets import use_target

INTEGERS = Late(int64.pointer)


@out_of_line
def count_up(out, size, step=1, negate=False):
    assert size >= 0, f"a size of {size}"
    steps = scratch(out.dtype, size)
    for i in lanes(size):
        steps[i] = i * step
    for i in parallel(size):
        out[i] = -steps[i] if negate else steps[i]


@out_of_line
def count_twice(out, size):
    count_up(out, size)
    count_up(out + size, size, step=2)


def counts(out, size):
    for row in tasks(2, cost=1 << 20):
        count_twice(out + 2 * row * size, size)
    count_up(out + 4 * size, 3, size)
    count_up(out + (4 * size + 3), 2, negate=True)


@pytest.mark.parametrize("name", host_targets())
def test_subroutines_give_what_their_bodies_say(name):
    out = np.zeros(4 * 19 + 5, "int64")
    with use_target(name):
        Kernel(counts)(buffer_of(out), 19)
    assert out.tolist() == [*range(19), *range(0, 38, 2)] * 2 + [0, 19, 38, 0, -1]


def test_calls_share_a_subroutine_unless_a_constant_differs():
    function = Kernel(counts).translate(INTEGERS, 19)
    assert [each.name for each in function.subroutines] == ["count_up", "count_twice", "count_up"]
    assert "subroutine 1 count_twice(%0: int64*, %1: int64, %2: int64):" in format_function(function)
    assert "    invoke 0(%0, %1, %2, 1)" in format_function(function)


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
@pytest.mark.parametrize("relocatable", [False, True])
def test_subroutines_need_no_outside_symbol(target, relocatable):
    def divides(out, size):
        counts(out, 100 // size)

    function = Kernel(divides).translate(INTEGERS, 19, target=target)
    assert undefined_symbols(compile_function(function, "kernel", target, relocatable).code) == set()


def test_a_check_in_a_subroutine_stops_the_kernel():
    out = np.full(8, 7, "int64")
    with pytest.raises(AssertionError, match="a size of -1"):
        Kernel(counts)(buffer_of(out), -1)
    assert (out == 7).all()


def test_a_parallel_loop_that_invokes_stays_on_one_thread():
    def rows(out, size):
        for row in parallel(size):
            count_up(out + row * size, size)

    function = lower(Kernel(rows).translate(INTEGERS, 3, target=X86_64), X86_64)
    assert [s.schedule for s in ir.walk(function.body) if isinstance(s, ir.For)] == ["serial"]


@out_of_line
def answer(out):
    return out[0]


@out_of_line
def apply(function, out):
    out[0] = function()


@out_of_line
def endless(out):
    endless(out)


def on_lanes(out):
    for i in lanes(8):
        count_up(out + i, 1)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (answer, "can't return a value"),
        (lambda out: apply(lambda: out[1], out), "made inside the kernel"),
        (endless, "recursion must end"),
        (on_lanes, "a loop over lanes can't call"),
    ],
)
def test_what_a_subroutine_cannot_do_is_refused(body, problem):
    with pytest.raises(KernelError, match=problem):
        Kernel(body).prepare(INTEGERS)


def divide_both_ways(out, a, b):
    out[0], out[1] = a // b, a % b
    for i in range(1):
        out[2], out[3] = (a + i) // b, (a + i) % b


def test_only_a_division_outside_hot_loops_is_a_call():
    source, _ = write_function(Kernel(divide_both_ways).translate(INTEGERS, 1, 1), "kernel", X86_64)
    assert (source.text.count("call {i64, i64} @divmod"), source.text.count("sdiv")) == (1, 2)


def test_division_is_pythons_in_line_and_out_of_it():
    numbers = [-(2**63), -(2**40) - 1, -7, -2, -1, 1, 2, 7, 2**40 + 1, 2**63 - 1]
    out, kernel = np.zeros(4, "int64"), Kernel(divide_both_ways)
    for a in [0, *numbers]:
        for b in numbers:
            kernel(buffer_of(out), a, b)
            assert out.tolist() == [(a // b + 2**63) % 2**64 - 2**63, a % b] * 2
    with pytest.raises(ZeroDivisionError):
        kernel(buffer_of(out), 1, 0)
