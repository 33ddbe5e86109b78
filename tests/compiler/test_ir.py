"""The printer, the verifier, and the shape of vectorised code."""

from dataclasses import replace

import numpy as np
import pytest

from gradwell.compiler import ir
from gradwell.compiler.errors import KernelError
from gradwell.compiler.language import parallel
from gradwell.compiler.pipeline import compile_function, lower
from gradwell.compiler.printer import format_function
from gradwell.compiler.target import TARGETS, X86_64
from gradwell.compiler.types import boolean, float32, int64
from gradwell.compiler.verifier import verify
from gradwell.runtime.kernel import Kernel, Late
from tests.compiler.running import users

FLOATS = Late(float32.pointer)


def test_a_loop_prints_with_its_carried_values():
    def positive_sum(x, n):
        total = 0.0
        for i in range(n):
            if x[i] > 0:
                total += x[i]
        x[0] = total

    assert format_function(Kernel(positive_sum).translate(FLOATS, 5)).splitlines() == [
        "kernel positive_sum(%0: float32*, %1: int64):",
        "    %2: float32 = for %3 in range(0, %1, 1) carrying %4 = 0.0:",
        "        %5: float32 = %0[%3]",
        "        %6: bool = lt 0.0, %5",
        "        %7: float32 = if %6:",
        "            %8: float32 = %0[%3]",
        "            %9: float32 = add %4, %8",
        "            yield %9",
        "        else:",
        "            yield %4",
        "        yield %7",
        "    %0[0] = %2",
    ]


def test_an_accumulation_prints_apart_from_a_store():
    def scatter(x, n):
        for i in parallel(n):
            x[8 // i] += 1

    assert format_function(Kernel(scatter).translate(FLOATS, 5)).splitlines() == [
        "kernel scatter(%0: float32*, %1: int64):",
        "    for %2 in parallel(0, %1, 1):",
        "        %3: bool = ne %2, 0",
        "        check %3 else ZeroDivisionError('integer division or modulo by zero')",
        "        %4: int64 = floordiv 8, %2",
        "        %0[%4] += 1.0",
    ]


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_a_unit_stride_loop_has_plain_vector_accesses(target):
    def stencil(u, out):
        for i, j in parallel(u.shape[0] - 1, u.shape[1] - 2):
            out[i, j + 1] = u[i, j] + u[i + 1, j + 2]

    arrays = np.zeros((4, 50), "float32"), np.zeros((4, 50), "float32")
    function = lower(users(stencil).translate(*arrays, target=target), target)
    main = next(
        s for s in ir.walk(function.body) if isinstance(s, ir.For) and s.step.value == target.lanes(float32)
    )
    accesses = [s for s in ir.walk(main.body) if isinstance(s, ir.Load | ir.Store)]
    vector = float32.with_lanes(target.lanes(float32))
    assert [(s.result if isinstance(s, ir.Load) else s.value).type for s in accesses] == [vector] * 3
    assert all(s.offset.type is int64 and s.mask is None for s in accesses)
    assert "gather" not in users(stencil).assembly(*arrays, target=target)


HERE = ir.Position("made.py", "made", 1)
BUFFER, COUNT, REAL, FLAG = (ir.Value(type) for type in (float32.pointer, int64, float32, boolean))
NEW, VECTOR = ir.Value(int64), ir.Value(float32.with_lanes(4))
DEFINE = ir.Compute(HERE, NEW, "neg", (COUNT,))
EMPTY = ir.Block((), (), ())
SPLAT = ir.Compute(HERE, VECTOR, "splat", (REAL,))


def made(*statements):
    return ir.Function("made", ir.Block((BUFFER, COUNT, REAL, FLAG), statements, ()))


@pytest.mark.parametrize(
    ("statements", "problem"),
    [
        ([DEFINE, DEFINE], "defined twice"),
        ([ir.Store(HERE, BUFFER, NEW, REAL)], "out of scope"),
        (
            [ir.If(HERE, (), FLAG, ir.Block((), (DEFINE,), ()), EMPTY), ir.Prefetch(HERE, BUFFER, NEW)],
            "scope",
        ),
        ([ir.Compute(HERE, NEW, "add", (COUNT, REAL))], "`add` doesn't take"),
        ([ir.Compute(HERE, NEW, "sqrt", (COUNT,))], "`sqrt` doesn't take"),
        ([ir.Compute(HERE, NEW, "launch", (COUNT,))], "`launch` doesn't take"),
        ([ir.Compute(HERE, NEW, "lt", ())], "`lt` doesn't take"),
        ([ir.Compute(HERE, NEW, "bitcast", (REAL,))], "`bitcast` doesn't take"),
        (
            [SPLAT, ir.Compute(HERE, ir.Value(VECTOR.type), "shuffle", (VECTOR,) * 3)],
            "`shuffle` doesn't take",
        ),
        ([ir.Store(HERE, BUFFER, COUNT, COUNT)], "`Store` doesn't take"),
        ([ir.Store(HERE, BUFFER, COUNT, REAL, FLAG)], "`Store` doesn't take"),
        ([ir.Check(HERE, COUNT, "ValueError", "")], "`Check` doesn't take"),
        ([ir.If(HERE, (NEW,), FLAG, EMPTY, EMPTY)], "`If` doesn't take"),
        ([ir.For(HERE, (), COUNT, COUNT, COUNT, (), EMPTY)], "`For` doesn't take"),
        ([ir.Invoke(HERE, 0, ())], "`Invoke` doesn't take"),
        ([ir.While(HERE, (), (), EMPTY)], "`While` doesn't take"),
    ],
)
def test_the_verifier_refuses_malformed_ir(statements, problem):
    with pytest.raises(KernelError, match=problem):
        verify(made(*statements))


def test_the_verifier_matches_a_subroutines_arguments_with_its_parameters():
    callee = ir.Function("callee", ir.Block((NEW,), (), ()))
    verify(replace(made(ir.Invoke(HERE, 0, (COUNT,))), subroutines=(callee,)))
    with pytest.raises(KernelError, match="`Invoke` doesn't take"):
        verify(replace(made(ir.Invoke(HERE, 0, (REAL,))), subroutines=(callee,)))


def test_a_check_is_dropped_only_where_it_has_already_held():
    def divide(x, a, b):
        if a > 0:
            x[0] = a // b
        x[1] = a // b
        x[2] = a % b

    assert sum(isinstance(s, ir.Check) for s in ir.walk(Kernel(divide).translate(FLOATS, 1, 2).body)) == 2


def test_an_instruction_that_the_target_lacks_is_refused_before_llvm():
    with pytest.raises(KernelError, match="x86-64 has no instruction for `floor`"):
        compile_function(made(ir.Compute(HERE, ir.Value(float32), "floor", (REAL,))), "made", X86_64)
