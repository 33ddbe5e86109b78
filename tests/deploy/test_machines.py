"""Whole models, exported for every machine, and run on those that can be run or emulated here."""

from dataclasses import replace

import numpy as np
import pytest

import gradwell as gw
import gradwell.nn.functional as F
from gradwell import nn
from gradwell.compiler.target import host_targets
from gradwell.deploy.native.machines import MACHINES
from gradwell.graph.nests import leaves
from tests.deploy.elsewhere import WORKSPACE_BYTES, Call, call_elsewhere, outer_symbols
from tests.deploy.models import BATCHES, CASES, Case, assert_matches_eager

# A machine, a suffix and the processors to run on, of which None is the usual one; then the usual cases.
RUNS = {
    ("x86_64-linux", ".so", ("qemu64", "Haswell")): ["mlp"],
    ("x86_64-linux", ".o", (None, "Nehalem")): [],
    ("aarch64-linux", ".so", (None,)): ["transformer"],
    ("aarch64-android", ".so", (None,)): [],
    ("wasm32", ".wasm", (None,)): ["lstm", "kernel"],
    ("cortex-m4", ".o", (None,)): ["loop"],
    ("cortex-m4", ".o", ("mps2-an386",)): [],
    ("cortex-m7", ".o", ("mps2-an500",)): [],
    ("x86_64-windows", ".dll", (None,)): [],
}
NOT_RUN = [
    (name, suffix)
    for name, machine in MACHINES.items()
    for suffix in machine.suffixes
    if (name, suffix) not in [run[:2] for run in RUNS]
]


def pytest_generate_tests(metafunc):
    sweep = metafunc.config.getoption("--sweep")
    if "not_run" in metafunc.fixturenames:
        metafunc.parametrize("not_run", NOT_RUN if sweep else [("aarch64-ios", ".o")], ids="".join)
    elif "run" in metafunc.fixturenames:
        pairs = [(run, case) for run, usual in RUNS.items() for case in (CASES if sweep else usual)]
        labels = [f"{name}{suffix}-{first or 'usual'}-{case}" for (name, suffix, (first, *_)), case in pairs]
        metafunc.parametrize(("run", "case"), pairs, ids=labels)
    elif "case" in metafunc.fixturenames:
        metafunc.parametrize("case", CASES if sweep else ["mlp"])


def exported(case, name, suffix, folder):
    model, path = case.model(), folder / f"libmodel{suffix}"
    gw.deploy.export(model, case.specs(), path, target=name)
    return model, path


def assert_runs_like_eager(case, model, name, path, processor=None):
    calls, checks = [], []
    for batch in BATCHES:
        arrays = case.inputs(batch)
        with gw.no_grad():
            results = model(*map(gw.from_numpy, arrays))
        outputs = [np.full_like(each.numpy(), 77, order="C") for each in leaves(results)]
        sizes = [size for size, label in zip(arrays[0].shape, case.shape) if isinstance(label, str)]
        calls.append(Call("model_workspace_bytes", sizes, "int64_t"))
        calls.append(Call("model_run", [*arrays, *outputs, *sizes, None]))
        checks.append((outputs, model, arrays))
    returned = call_elsewhere(name, [path], calls, processor)
    assert all(0 <= size <= WORKSPACE_BYTES for size in returned[::2])
    assert returned[1::2] == [0] * len(BATCHES)
    for check in checks:
        assert_matches_eager(*check)


def test_an_export_gives_eager_results_on_its_machine(run, case, tmp_path):
    name, suffix, processors = run
    model, path = exported(CASES[case], name, suffix, tmp_path)
    assert outer_symbols(path) == ({"model_run", "model_workspace_bytes"}, set())
    for processor in processors:
        assert_runs_like_eager(CASES[case], model, name, path, processor)


def test_an_export_that_is_not_run_has_only_its_own_symbols(not_run, tmp_path, sweep):
    _, path = exported(CASES["cnn" if sweep else "kernel"], *not_run, tmp_path)
    assert outer_symbols(path) == ({"model_run", "model_workspace_bytes"}, set())


@pytest.mark.skipif("avx2" not in host_targets(), reason="needs AVX2")
def test_the_widest_tiles_are_right_in_narrower_instructions(case, tmp_path, monkeypatch):
    """Few processors run AVX-512, and QEMU doesn't. LLVM can split its vectors in two."""
    machine = MACHINES["x86_64-linux"]
    widest, avx2, _ = machine.targets
    split = replace(widest, name="avx512 in avx2", cpu=avx2.cpu, features=avx2.features)
    monkeypatch.setitem(MACHINES, machine.name, replace(machine, targets=(split,)))
    model, path = exported(CASES[case], machine.name, ".so", tmp_path)
    assert_runs_like_eager(CASES[case], model, machine.name, path)


@pytest.mark.parametrize("name", ["wasm32", "cortex-m7"])
def test_a_32_bit_machine_refuses_sizes_past_its_addresses(name, tmp_path):
    _, path = exported(CASES["kernel"], name, MACHINES[name].suffixes[0], tmp_path)
    x, out = np.zeros((1, 5), np.float32), np.full((1, 7), 77, np.float32)
    sizes = [(1 << 32) + 1, 1 << 30]
    calls = [Call("model_run", [x, out, size, None]) for size in sizes]
    assert 0 not in call_elsewhere(name, [path], calls)
    assert (out == 77).all()


class Assorted(nn.Module):
    """Kernels and dtypes that the usual cases lack."""

    def __init__(self):
        super().__init__()
        self.depthwise, self.norm = nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.GroupNorm(2, 4)
        self.up, self.gru = nn.ConvTranspose2d(4, 2, 2, stride=2), nn.GRU(6, 5, batch_first=True)

    def forward(self, x):
        rows, whole = x.flatten(1, 2), (x * 100).long()
        ordered, order = rows.sort(2, stable=True)
        return (
            F.avg_pool2d(self.up(self.norm(self.depthwise(x))), 3),
            F.interpolate(x, scale_factor=2, mode="bilinear"),
            self.gru(rows)[0],
            ordered.cumsum(1) + rows.gather(2, order.flip(2)),
            (rows.double() @ rows.double().mT).log_softmax(1).std(2),
            x.half().float() + x.bfloat16().float(),
            whole // (whole.abs() % 7 + 1) + whole.to(gw.uint8) + rows.argmax(),
            gw.cat([x, x.transpose(2, 3)], 1) > 0,
        )


@pytest.mark.parametrize("name", ["aarch64-linux", "wasm32", "cortex-m4", "x86_64-windows"])
def test_assorted_kernels_give_eager_results(name, tmp_path, sweep):
    if not sweep:
        pytest.skip("runs under --sweep")
    case = Case(Assorted, ("batch", 4, 6, 6))
    model, path = exported(case, name, MACHINES[name].suffixes[0], tmp_path)
    assert_runs_like_eager(case, model, name, path)
