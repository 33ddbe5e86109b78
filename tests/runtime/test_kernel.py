"""Arguments, launches and loading."""

import gc

import numpy as np
import pytest

from gradwell.compiler.backend.machine_code import Generation, Source
from gradwell.compiler.errors import KernelError
from gradwell.compiler.language import parallel
from gradwell.compiler.types import float64, int64
from gradwell.runtime import loader
from gradwell.runtime.kernel import Const, Kernel, Late, buffer_of
from gradwell.runtime.targets import current_target, use_target


def scale(x, factor, out):
    for i in parallel(len(out)):
        out[i] = factor * x[i]


@Kernel
def put(first, second, out):
    out[0], out[1] = first, second


def test_late_arguments_come_with_each_launch():
    out = np.zeros(2)
    launch = put.prepare(Late(int64), Late(float64), buffer_of(out))
    launch(-1, -1.0)
    assert out.tolist() == [-1, -1]
    launch(2**40, 3)
    assert out.tolist() == [2**40, 3]


@pytest.mark.parametrize(
    ("arguments", "exception"),
    [
        ((1,), TypeError),
        ((1, 2, 3), TypeError),
        ((1.5, 1), TypeError),
        ((1, "2"), TypeError),
        ((2**63, 1), OverflowError),
    ],
)
def test_a_launch_refuses_wrong_arguments_before_it_runs(arguments, exception):
    out = np.zeros(2)
    with pytest.raises(exception):
        put.prepare(Late(int64), Late(float64), buffer_of(out))(*arguments)
    assert not out.any()


def test_constants_that_compare_equal_stay_apart():
    out = np.zeros(2)
    for value in (0.0, -0.0, 0):
        put(Const(value), 0, buffer_of(out))
        assert np.signbit(out[0]) == np.signbit(value)


def test_numpy_scalars_are_run_time_numbers():
    function = Kernel(scale).translate(np.zeros(3), np.float64(2), np.zeros(3))
    assert float64 in [parameter.type for parameter in function.body.parameters]


def test_too_many_numbers_are_refused():
    with pytest.raises(ValueError, match="at most 448"):
        put(tuple(range(500)), 0, np.zeros(2))


@pytest.mark.parametrize(
    ("x", "exception", "problem"),
    [
        (np.ones(4, np.dtype("float32").newbyteorder()), TypeError, "byte order"),
        (np.ones(4, "complex64"), TypeError, "array of complex64"),
        (np.ones(4, object), TypeError, "array of object"),
        (np.ones(4, "int8, float32")["f1"], ValueError, "aren't aligned"),
    ],
)
def test_an_array_that_would_be_misread_is_refused(x, exception, problem):
    with pytest.raises(exception, match=problem):
        Kernel(scale, is_users=True)(x, 2, np.zeros(4))


def test_only_memory_of_its_own_can_be_written():
    kernel, x = Kernel(scale, is_users=True), np.arange(8.0)
    frozen = np.frombuffer(x.tobytes())
    repeated = np.lib.stride_tricks.as_strided(np.zeros(1), (4,), (0,))
    for out, problem in [
        (frozen, "is read-only"),
        (x[1:], "overlaps"),
        (x, "overlaps"),
        (repeated, "share memory"),
    ]:
        with pytest.raises(KernelError, match=problem):
            kernel(x, 2, out)
    kernel(frozen, 2, x)
    kernel(x[::2], -1, x[1::2])
    assert x.tolist() == [0, 0, 4, -4, 8, -8, 12, -12]


def test_an_unfinished_compilation_can_be_collected_from_a_cycle():
    """Ctrl-C leaves one in a traceback."""
    source = Source("define i64 @same(i64 %x) {\n ret i64 %x\n}")
    for _ in range(3):
        cycle = [Generation(source, current_target())]
        cycle.append(cycle)
        del cycle
        gc.collect(0)
    assert b"same" in Generation(source, current_target()).result()


@pytest.mark.parametrize("symbol", ["nowhere_at_all", "memset"])
def test_the_loader_refuses_an_undefined_symbol(symbol):
    text = f"declare void @{symbol}()\ndefine void @needy() {{\n call void @{symbol}()\n ret void\n}}"
    with pytest.raises(RuntimeError, match=f"lacks: {symbol}"):
        loader.load(Generation(Source(text), current_target()).result())
    assert loader.address_of("needy") == 0


def test_a_target_that_the_machine_cannot_run_is_refused():
    with pytest.raises(ValueError, match="can't run the target 'z80'"), use_target("z80"):
        pass
