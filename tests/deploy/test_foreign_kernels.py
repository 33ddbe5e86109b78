"""The back end on other machines: random kernels, whose results are exact, and every maths function."""

import numpy as np
import pytest

from gradwell.compiler import maths
from gradwell.compiler.backend.convention import CONTEXT_FIELDS
from gradwell.compiler.language import lanes
from gradwell.compiler.pipeline import write_function
from gradwell.deploy.native.linking import link
from gradwell.deploy.native.machines import MACHINES
from gradwell.runtime.kernel import Arguments, Kernel
from tests.compiler.random_kernels import random_arguments, random_source
from tests.compiler.running import load_source, users
from tests.compiler.test_maths import APPROXIMATIONS, BINARY, EXACT
from tests.deploy.elsewhere import Call, call_elsewhere

FOREIGN = ["aarch64-linux", "wasm32", "cortex-m4", "cortex-m7"]

CONTEXT = f"""
%Context = type {{{", ".join(CONTEXT_FIELDS.values())}}}
@free = internal global ptr null
@context = internal global %Context {{
  ptr @parallel_for, ptr @allocate, ptr @release, ptr @poll, ptr null,
  i64 1, {CONTEXT_FIELDS["error"]} zeroinitializer
}}
define internal i32 @parallel_for(ptr %context, ptr %task, ptr %captured, i64 %count, i64 %cost) {{
  %status = call i32 %task(ptr %context, ptr %captured, i64 0, i64 %count)
  ret i32 %status
}}
define internal ptr @allocate(ptr %context, i64 %bytes) {{
  %start = load ptr, ptr @free
  %odd = or i64 %bytes, 63
  %whole = add i64 %odd, 1
  %end = getelementptr i8, ptr %start, i64 %whole
  store ptr %end, ptr @free
  ret ptr %start
}}
define internal void @release(ptr %context, ptr %scratch) {{
  store ptr %scratch, ptr @free
  ret void
}}
define internal i32 @poll(ptr %context) {{
  ret i32 0
}}
"""


def entry_text(index, slots):
    """`entry<index>(slots..., workspace)` calls `kernel<index>`."""
    types = ["ptr" if isinstance(each, np.ndarray) else "i64" for each in slots]
    parameters = "".join(f"{type} %x{at}, " for at, type in enumerate(types))
    lines = [f"%slots = alloca [{len(slots)} x i64]", "store ptr %workspace, ptr @free"]
    for at, type in enumerate(types):
        lines.append(f"%v{at} = {'ptrtoint' if type == 'ptr' else 'bitcast'} {type} %x{at} to i64")
        lines += [f"%p{at} = getelementptr i64, ptr %slots, i64 {at}", f"store i64 %v{at}, ptr %p{at}"]
    lines += [f"%status = call i32 @kernel{index}(ptr @context, ptr %slots)", "ret i32 %status", "}"]
    header = f"define i32 @entry{index}({parameters}ptr %workspace) {{"
    return "\n".join([f"declare i32 @kernel{index}(ptr, ptr)", header, *lines, ""])


def run_kernels(name, launches, folder):
    """Each launch is a kernel and its arguments, whose arrays are contiguous."""
    machine, modules, calls, entries = MACHINES[name], [], [], CONTEXT
    target, suffix = machine.plainest, machine.suffixes[0]
    for index, (kernel, arguments) in enumerate(launches):
        source, _ = write_function(kernel.translate(*arguments, target=target), f"kernel{index}", target)
        arrays = {each.ctypes.data: each for each in arguments if isinstance(each, np.ndarray)}
        slots = [arrays.get(each, each) for each in Arguments(kernel._from_numpy(arguments)).bound]
        modules.append((source, target))
        calls.append(Call(f"entry{index}", [*slots, None]))
        entries += entry_text(index, slots)
    exported, path = [call.function for call in calls], folder / f"model{suffix}"
    path.write_bytes(link([*modules, (entries, target)], {}, exported, machine, suffix))
    assert call_elsewhere(name, [path], calls) == [0] * len(calls)


@pytest.mark.parametrize("name", FOREIGN)
def test_random_kernels_give_what_python_gives(name, tmp_path, sweep):
    launches, wanted = [], []
    for seed in range(FOREIGN.index(name), 120 if sweep else 8, len(FOREIGN)):
        function = load_source(tmp_path / f"random{seed}.py", random_source(seed))["kernel"]
        given = [each.copy() if isinstance(each, np.ndarray) else each for each in random_arguments(seed)]
        launches.append((users(function), given))
        wanted.append(random_arguments(seed))
        with np.errstate(all="ignore"):
            function(*wanted[-1])
    run_kernels(name, launches, tmp_path)
    for (_, found), expected in zip(launches, wanted):
        for pair in zip(found, expected):
            np.testing.assert_array_equal(*pair)


@Kernel
def every_function(unary, binary, x, y, out):
    for row, function in enumerate(unary):
        for i in lanes(x.shape[0]):
            out[row, i] = function(x[i])
    for row, function in enumerate(binary):
        for i in lanes(x.shape[0]):
            out[len(unary) + row, i] = function(x[i], y[i])


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FOREIGN)
def test_maths_functions_give_what_they_give_here(name, dtype, tmp_path, sweep):
    names = [*APPROXIMATIONS, *EXACT] if sweep else ["exp", "floor", "fmod"]
    unary, binary = (tuple(getattr(maths, n) for n in names if (n in BINARY) == two) for two in (False, True))
    generator, special = np.random.default_rng(0), [0, -0.0, 1, 2.5, 1e10, np.inf, -np.inf, np.nan]
    x, y = (generator.permutation([*special, *generator.normal(0, 3, 101)]).astype(dtype) for _ in range(2))
    found, wanted = np.zeros((2, len(names), len(x)), dtype)
    every_function(unary, binary, x, y, wanted)
    run_kernels(name, [(every_function, (unary, binary, x, y, found))], tmp_path)
    # A machine without fused multiply-add rounds differently.
    np.testing.assert_allclose(found, wanted, rtol=32 * np.finfo(dtype).eps, atol=32 * np.finfo(dtype).eps)
