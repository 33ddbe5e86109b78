"""`gw.debug.profile`, and PyTorch's `profiler` names on it. Time is a counter, so nothing here is timed."""

import gzip
import itertools
import json
import re

import pytest
import torch

import gradwell as gw
from gradwell import nn
from gradwell.core.autograd.engine import Pass
from gradwell.core.autograd.nodes import Node
from gradwell.core.modes import modes
from gradwell.debug import recording
from tests.debug.test_watching import make_model


@pytest.fixture(autouse=True)
def ticking_clock(monkeypatch):
    monkeypatch.setattr(recording, "perf_counter_ns", itertools.count(0, 1000).__next__)


def rows_of(profile, by="operation"):
    return {row.name: row for row in profile.rows(by)}


def test_forward_and_backward_are_charged_to_operations_and_modules():
    model, x = make_model(), gw.ones(3, 4)
    with gw.debug.profile() as profile:
        for _ in range(2):
            model(x).sum().backward()
    operations, modules = rows_of(profile), rows_of(profile, "module")
    assert (operations["matmul"].calls, operations["MatmulBackward"].calls) == (4, 4)
    assert operations["relu"].allocated == operations["ReluBackward"].allocated == 2 * 3 * 4 * 4
    assert operations["relu"].forward > 0 == operations["relu"].backward == operations["ReluBackward"].forward
    names = ["", ".encoder", ".encoder.0", ".encoder.1", ".head"]
    assert [(name, row.calls) for name, row in modules.items()] == [(f"Sequential{x}", 2) for x in names]
    assert modules["Sequential.encoder.1"].backward == pytest.approx(operations["ReluBackward"].backward)
    assert modules["Sequential"].allocated == sum(
        modules[f"Sequential.{x}"].allocated for x in ("encoder", "head")
    )
    assert sum(row.time for row in profile.rows("line")) == pytest.approx(sum(x.time for x in profile.rows()))
    table = profile.table(row_limit=3)
    assert "MatmulBackward" in table and "Sequential.encoder" in table and "and 2 more" in table


def test_peak_memory_follows_frees():
    x = gw.ones(1000)
    with gw.debug.profile() as profile:
        for _ in range(5):
            x = x.relu()
    assert (profile.peak_memory, rows_of(profile)["relu"].allocated) == (8000, 20000)


def test_two_models_of_one_class_have_their_own_rows():
    first, second = nn.ReLU(), nn.ReLU()
    with gw.debug.profile() as profile:
        first(second(first(gw.ones(2))))
    assert [(row.name, row.calls) for row in profile.rows("module")] == [("ReLU", 2), ("ReLU#2", 1)]


def test_a_captured_function_runs_its_graph_kernel_by_kernel(capsys):
    @gw.function
    def shrink(x):
        while x.sum() > 3:
            x = x.relu() * 0.5
        gw.print("left", x.sum())
        return x

    x = gw.full((2,), 8.0)
    expected = shrink(x).tolist()
    with gw.debug.profile() as profile:
        assert shrink(x).tolist() == expected == [1, 1]
    rows = rows_of(profile)
    assert [row.calls for name, row in rows.items() if "relu+mul" in name] == [3], list(rows)
    assert rows[f"{shrink.__qualname__} (captured)"].calls == 1
    assert rows_of(profile, "line")[f"{__file__}:{shrink.__wrapped__.__code__.co_firstlineno + 2}"].calls >= 3
    assert shrink.capture_count == 1 and capsys.readouterr().out.count("left") == 2


def test_a_captured_step_is_charged_to_its_modules_and_passes():
    model, x = make_model(), gw.ones(3, 4)

    @gw.function
    def step():
        model.zero_grad()
        loss = model(x).sum()
        loss.backward()

    step()
    with gw.debug.profile() as profile:
        step()
    operations, modules = rows_of(profile), rows_of(profile, "module")
    assert modules["Sequential.encoder.0"].forward == operations["matmul+relu"].forward > 0
    assert modules["Sequential.encoder.0"].backward > 0 and modules["Sequential.head"].backward > 0
    assert operations["matmul+relu_backward"].forward == 0 < operations["matmul+relu_backward"].backward
    assert rows_of(profile, "line")[f"{__file__}:{step.__wrapped__.__code__.co_firstlineno + 3}"].backward > 0


def test_a_graph_that_is_captured_inside_has_its_gradient_and_its_errors():
    x, pick = gw.ones(2, requires_grad=True), gw.function(lambda x, at: x[at].relu())
    with gw.debug.profile() as profile:
        gw.compile(nn.ReLU())(x).sum().backward()
        with pytest.raises(IndexError):
            pick(gw.ones(2), gw.tensor([5]))
    assert x.grad.tolist() == [1, 1] and rows_of(profile)["relu_backward"].backward > 0
    assert rows_of(profile, "module")["ReLU"].backward > 0


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
def test_the_chrome_trace_nests_its_spans(name, tmp_path):
    with gw.debug.profile() as profile, gw.debug.record_function('a "label"'):
        nn.ReLU()(gw.ones(2))
    profile.export_chrome_trace(tmp_path / name)
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name) as file:
        events = {each["name"]: each for each in json.load(file)["traceEvents"]}
    spans = [(events[x]["ts"], events[x]["ts"] + events[x]["dur"]) for x in ('a "label"', "ReLU", "relu")]
    assert all(outer[0] < inner[0] < inner[1] < outer[1] for outer, inner in itertools.pairwise(spans))
    assert events["relu"]["args"]["shapes"] == [[2]] and events["relu"]["args"]["line"].startswith(__file__)
    assert events["New tensors"]["ph"] == "C"


def test_tools_leave_nothing_behind_in_whatever_order_they_end():
    def hot_paths():
        return nn.Module.__call__, Node.__init__, Pass._backward, Pass.run, modes.interceptors

    before, profile = hot_paths(), gw.debug.profile()
    profile.start()
    with pytest.raises(FloatingPointError), gw.autograd.set_detect_anomaly(True), gw.debug.check_numerics():
        gw.ones(2).relu()
        profile.stop()
        gw.zeros(2).log()
    assert hot_paths() == before and set(rows_of(profile)) == {"full", "relu"}


def test_results_wait_for_the_end():
    with gw.debug.profile() as profile, pytest.raises(RuntimeError, match="after its `with` block"):
        profile.table()


def test_pytorchs_everyday_profiler_calls():
    activities = [gw.profiler.ProfilerActivity.CPU]
    with gw.profiler.profile(activities=activities, record_shapes=True, profile_memory=True) as profile:
        with gw.profiler.record_function("inference"):
            gw.ones(2).relu(), gw.ones(3).relu()
        gw.ones(2).relu()
    rows = {each.key: each for each in profile.key_averages()}
    assert (rows["relu"].count, rows["inference"].cpu_memory_usage) == (3, 40)
    assert rows["inference"].cpu_time_total > rows["inference"].self_cpu_time_total > 0
    by_shape = profile.key_averages(group_by_input_shape=True)
    assert [(x.input_shapes, x.count) for x in by_shape if x.key == "relu"] == [([[2]], 2), ([[3]], 1)]
    assert by_shape.table(sort_by="cpu_time_total", row_limit=1).splitlines()[1].startswith("inference")
    with pytest.raises(NotImplementedError, match="with_flops"):
        gw.profiler.profile(with_flops=True)


@pytest.mark.filterwarnings("ignore:.*warmup")
def test_schedules_are_pytorchs(tmp_path):
    names = "wait", "warmup", "active", "repeat", "skip_first", "skip_first_wait"
    for counts in itertools.product((0, 2), (0, 1), (1, 3), (0, 2), (0, 3), (0, 1)):
        ours, theirs = (each.profiler.schedule(**dict(zip(names, counts))) for each in (gw, torch))
        assert [ours(step).name for step in range(20)] == [theirs(step).name for step in range(20)]
    schedule = gw.profiler.schedule(wait=1, warmup=1, active=2, repeat=2)
    write = gw.profiler.tensorboard_trace_handler(tmp_path)
    with gw.profiler.profile(schedule=schedule, on_trace_ready=write) as profile:
        for size in range(1, 12):
            gw.ones(size).relu()
            profile.step()
    traces = [json.loads(file.read_text())["traceEvents"] for file in tmp_path.iterdir()]
    sizes = [[x["args"]["shapes"][0][0] for x in trace if x["name"] == "relu"] for trace in traces]
    assert sorted(sizes) == [[3, 4], [7, 8]]


def test_time_outside_operations_is_stated():
    with gw.debug.profile() as profile:
        gw.ones(3)
        for _ in range(5000):
            recording.perf_counter_ns()  # each is a microsecond
    whole, outside = re.findall(r"([\d.]+) ms (?:in all|of it outside operations)", profile.table())
    assert float(outside) >= 5 and float(whole) - float(outside) == pytest.approx(
        1e3 * profile.rows()[0].time
    )


def test_pytorchs_older_profiler():
    with gw.autograd.profiler.profile(enabled=False) as nothing:
        assert nothing is None
    with gw.autograd.profiler.profile(use_cuda=False) as profile, gw.autograd.profiler.record_function("own"):
        gw.ones(3)
    assert [each.key for each in profile.key_averages()] == ["own", "full"] and "own" in profile.table()
