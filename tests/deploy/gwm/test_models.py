"""Models that are saved and loaded again."""

import copy
import math
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gradwell as gw
from gradwell import nn
from gradwell.core.dispatch import intercepting
from gradwell.deploy import ExportError
from tests.deploy.gwm.documents import loaded, round_trip, saved
from tests.deploy.models import BATCHES, CASES, assert_matches_eager

ROWS = [gw.TensorSpec(("batch", 5), name="x")]

WITHOUT_SOURCE = """
import importlib.util, pathlib
import numpy as np
import gradwell as gw

assert importlib.util.find_spec("tests") is None or not importlib.util.find_spec("tests.deploy")
for path in pathlib.Path().glob("*.gwm"):
    model = gw.deploy.load(path)
    compute = model.compute
    model.compute = lambda *tensors: compute(*tensors) if gw.jit.is_tracing() else None
    for given in pathlib.Path().glob(f"{path.stem}-*.npy"):
        results = model(np.load(given))
        np.savez(given.with_suffix(".npz"), *(results if isinstance(results, tuple) else [results]))
"""


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def case_model(name):
    model = CASES[name].model()
    return model, round_trip(model, CASES[name].specs())


def test_every_case_runs_as_one_program_in_a_process_without_its_source(tmp_path):
    for name, case in CASES.items():
        gw.deploy.export(case.model(), case.specs(), tmp_path / f"{name}.gwm")
        for batch in BATCHES:
            np.save(tmp_path / f"{name}-{batch}.npy", *case.inputs(batch, batch + 2))
    environment = {**os.environ, "PYTHONPATH": str(Path(gw.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", WITHOUT_SOURCE], cwd=tmp_path, env=environment, check=True)
    for name, case in CASES.items():
        for batch in BATCHES:
            results = np.load(tmp_path / f"{name}-{batch}.npz").values()
            assert_matches_eager(list(results), case.model(), case.inputs(batch, batch + 2))


def test_a_length_that_was_40_in_the_example_runs_at_248(tmp_path):
    case = CASES["transformer"]
    model, example = case.model(), gw.from_numpy(*case.inputs(2, 40))
    gw.jit.save(gw.jit.trace(model, example), tmp_path / "traced.pt")
    gw.deploy.export(model, case.specs(), tmp_path / "named.gwm", example_sizes={"length": 40})
    for again in (gw.no_grad(gw.jit.load(tmp_path / "traced.pt")), gw.deploy.load(tmp_path / "named.gwm")):
        assert_matches_eager([again(*case.inputs(2, 248))], model, case.inputs(2, 248))
        with pytest.raises(IndexError, match="index 256 is out of bounds") as raised:
            again(*case.inputs(2, 257))
        assert not hasattr(raised.value, "__notes__")  # which would name the line of the first call


def test_a_size_that_leaves_nothing_in_the_example_is_right_where_it_leaves_something():
    def tail(x):
        return gw.stack([x[:, 10:] * 2, x[:, 10:]], 1)

    x = gw.randn(3, 14)
    gw.testing.assert_close(round_trip(tail, [gw.TensorSpec((3, "n"))])(x), tail(x))


def test_pooling_that_was_traced_on_small_images_takes_large_ones():
    pool, x = nn.MaxPool2d(2), gw.randn(1, 2, 200, 300)
    gw.testing.assert_close(round_trip(pool, [gw.TensorSpec((1, 2, "rows", "columns"))])(x), pool(x))


def test_a_model_that_needs_more_than_the_usual_example_size_is_exported():
    model = round_trip(lambda x: x.unfold(0, 50, 1) * 2, [gw.TensorSpec(("n",))])
    assert model(gw.ones(52)).shape == (3, 50)
    with pytest.raises(ValueError, match=r"'x' of shape \(20,\)"):
        model(gw.ones(20))


@pytest.mark.parametrize(
    "name",
    [
        "loop",
        "kernel",
        *(pytest.param(x, marks=pytest.mark.sampled(1000)) for x in ("mlp", "cnn", "transformer", "lstm")),
    ],
)
def test_fine_tuning_gives_the_gradients_of_the_original(name, sweep):
    (model, again), (x,) = case_model(name), CASES[name].inputs(2)
    assert list(again.state_dict()) == [key for key in model.state_dict() if "num_batches" not in key]
    assert not any(each.requires_grad for each in again.parameters())
    again.requires_grad_()
    listed(model(gw.from_numpy(x)))[0].square().sum().backward()
    for run in (again, gw.function(again))[: 1 + sweep]:
        again.zero_grad()
        listed(run(gw.from_numpy(x)))[0].square().sum().backward()
        for (key, found), wanted in zip(again.named_parameters(), model.parameters(), strict=True):
            gw.testing.assert_close(found.grad, wanted.grad, rtol=1e-4, atol=1e-4, msg=key)


@pytest.mark.parametrize("name", ["loop", "kernel"])
def test_a_loaded_model_is_captured_copied_and_saved_again(name):
    (model, again), arrays = case_model(name), CASES[name].inputs(7)
    captured = gw.function(again, again.inputs)
    for each in (
        captured,
        round_trip(again, again.inputs),
        copy.deepcopy(again),
        pickle.loads(pickle.dumps(again)),
    ):
        assert_matches_eager([each(*arrays)], model, arrays)
    again(*arrays), captured(*CASES[name].inputs(2))
    assert captured.capture_count == 1
    with gw.debug.run_eagerly():
        assert_matches_eager([again(*arrays)], model, arrays)


def halve_through_data(weight):
    weight.data -= weight.data * 0.5


def write_an_older_array(again, name, arrays):
    array = again.get_parameter(name).numpy()
    again(*arrays)
    array *= 0.5
    again.refresh()


def write_the_tensor_that_it_was_made_from(again, name, arrays):
    source = again.get_parameter(name).clone()
    again.get_parameter(name).data = source.data
    again(*arrays)
    source *= 0.5


CHANGES = {
    "in place": lambda again, model, _: again.load_state_dict(model.state_dict()),
    "assigned": lambda again, model, _: again.load_state_dict(model.state_dict(), assign=True),
    "module": lambda again, model, _: again.add_module("0", model[0]),
    "data": lambda again, *_: halve_through_data(again.get_parameter("0.weight")),
    "view of data": lambda again, model, _: again.get_parameter("0.weight").data[:].copy_(model[0].weight),
    "captured": lambda again, *_: gw.function(halve_through_data)(again.get_parameter("0.weight")),
    "array": lambda again, *_: again.get_parameter("0.weight").numpy().__imul__(0.5),
    "older array": lambda again, _, arrays: write_an_older_array(again, "0.weight", arrays),
    "shared": lambda again, _, arrays: write_the_tensor_that_it_was_made_from(again, "0.weight", arrays),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_seen(change):
    (model, again), arrays = case_model("mlp"), CASES["mlp"].inputs(7)
    again(*arrays)
    with gw.no_grad():
        model[0].weight.mul_(0.5)
        CHANGES[change](again, model, arrays)
        assert_matches_eager([again(*arrays)], model, arrays)


def test_a_write_through_the_data_of_another_tensor_costs_no_new_program():
    (model, again), arrays = case_model("mlp"), CASES["mlp"].inputs(7)
    again(*arrays)
    programs = again._programs
    halve_through_data(model[0].weight), again.get_parameter("0.weight").data.sum(), again(*arrays)
    assert again._programs is programs


def test_a_model_that_replaces_its_own_data_keeps_state():
    class Growing(nn.Linear):
        def forward(self, x):
            self.bias.data = self.bias + 1
            return super().forward(x)

    with pytest.raises(ExportError, match=r"changes `bias`.*keeps no state"):
        saved(Growing(5, 2), ROWS)


def test_inputs_in_any_form_give_one_answer_and_hooks_run_once():
    (model, again), (x,) = case_model("mlp"), CASES["mlp"].inputs(7)
    again.register_forward_hook(lambda module, args, result: -result)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    forms = [
        x,
        gw.from_numpy(x),
        x.astype(np.float64),
        np.asfortranarray(x),
        x.tolist(),
        x.astype(">f4"),
        unaligned,
    ]
    for each in forms * 2:
        assert_matches_eager([-again(each)], model, [x])
    assert_matches_eager([-again(x=x)], model, [x])


def test_inputs_that_dont_fit_are_named():
    specs = [gw.TensorSpec(("n", 5), name="left"), gw.TensorSpec(("n", 5), name="right")]
    model, x = round_trip(gw.add, specs), gw.ones(2, 5)
    assert model(x, right=x).tolist() == [[2.0] * 5] * 2
    with pytest.raises(ValueError, match=r"'right' must have the shape \('n', 5\)"):
        model(x, gw.ones(2, 4))
    with pytest.raises(ValueError, match=r"'right'.*'n' is 3, but 'n' is 2"):
        model(x, gw.ones(3, 5))
    with pytest.raises(TypeError, match="'left' must be float32"):
        model(x.double(), x)
    with pytest.raises(TypeError, match=r"\['left', 'right'\]"):
        model(x, other=x)
    with pytest.raises(ValueError, match=r"'left' of shape \(0, 5\).*at least 1"):
        model(x[:0], x[:0])


def test_threads_call_one_model_at_once():
    model, again = case_model("mlp")
    calls = [CASES["mlp"].inputs(BATCHES[at % 4]) for at in range(64)]
    with ThreadPoolExecutor(4) as pool:
        for arrays, result in zip(calls, list(pool.map(lambda arrays: again(*arrays), calls))):
            assert_matches_eager([result], model, arrays)


def test_a_dropped_model_is_freed_at_once():
    again = case_model("mlp")[1]
    again(*CASES["mlp"].inputs(7))
    again(*CASES["mlp"].inputs(7))
    reference = weakref.ref(again)
    del again
    assert reference() is None


def test_weights_keep_their_names_roles_and_strides():
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.outputs = nn.ParameterDict({"compute": nn.Parameter(gw.randn(5, 2).t())})
            self.register_buffer("gaps", gw.full((5, 2), 1234.5))
            self.gaps[:, 0] = 1
            self.gaps = self.gaps[:, 0]

        def forward(self, x):
            return x[:2] * self.outputs["compute"] + self.gaps + gw.tensor([1.0, 2, 3, 4, 5])

    model, x = Odd(), gw.randn(2, 5)
    again = loaded(contents := saved(model, [x]))
    gw.testing.assert_close(again(x), model(x))
    assert [(key, each.stride()) for key, each in again.named_parameters()] == [("outputs.compute", (1, 2))]
    assert list(again.state_dict()) == ["gaps", "outputs.compute"]
    assert np.float32(1234.5).tobytes() not in contents


def test_an_index_from_data_and_a_users_error_are_checked_at_each_call():
    def pick(x, at):
        if x.sum() < 0:
            raise FloatingPointError("{negative}")
        return x[at : at + 1] * 2

    model, x = round_trip(pick, [*ROWS, gw.tensor(0)]), gw.arange(15.0).view(3, 5)
    for mode in (gw.no_grad, gw.debug.run_eagerly):
        with mode():
            assert model(x, 2).tolist() == (x[2:] * 2).tolist()
            with pytest.raises(IndexError, match="slice 3:4 is out of bounds for size 3"):
                model(x, 3)
            with pytest.raises(FloatingPointError, match=r"^\{negative\}"):
                model(-x, 0)


def test_the_saved_dtypes_hold_under_another_default_and_under_autocast():
    gw.set_default_dtype(gw.float64)
    try:
        model = round_trip(lambda n: n / 3, [gw.tensor([1])])
    finally:
        gw.set_default_dtype(gw.float32)
    assert model([1]).item() == 1 / 3
    (model, again), arrays = case_model("mlp"), CASES["mlp"].inputs(7)
    with gw.autocast("cpu"):
        result = again(*arrays)
    assert_matches_eager([result], model, arrays)


@pytest.mark.sampled(1000)
def test_complex_numbers_and_host_calls_are_saved():
    filters = gw.randn(3, dtype=gw.complex128)

    def spectral(x):
        z = gw.fft.rfft(x.double()) * filters
        return gw.fft.irfft(z), z.abs() + z.imag, gw.linalg.inv(x.T @ x + gw.eye(5)), x.half().view(gw.int16)

    x = gw.randn(4, 5)
    gw.testing.assert_close(round_trip(spectral, ROWS)(x), spectral(x))


@gw.kernel(check_bounds=False)
def spread(x, shift, out):
    for p, k in gw.parallel(x.shape[0], 3):
        out[(p + k) // 2 + shift[()]] += math.floor(x[p].norm()) * math.sin(x[p, k])


def test_a_kernel_gets_bounds_checks_that_it_had_switched_off():
    def model(x, shift):
        spread(x, shift, out := gw.zeros(4))
        return out

    x = gw.randn(5, 3) * 3
    again = round_trip(model, [gw.TensorSpec(("n", 3)), gw.tensor(0)])
    gw.testing.assert_close(again(x, 0), model(x, gw.tensor(0)))
    with pytest.raises(IndexError, match=r"(?s)test_models\.py>:\d+ in `spread`: index \d+ is out of bounds"):
        again(x, 10**9)


@gw.kernel
def loud(x):
    print(x[0, 0])


def printing(x):
    gw.print(x)
    return x


def printing_in_a_kernel(x):
    loud(x)
    return x


def factorising(x):
    return gw.linalg.lu_factor(x.T @ x)[0]


def differentiating(x):
    with gw.enable_grad():
        x = x.detach().requires_grad_()
        return gw.autograd.grad(x.softmax(1)[:, 0].sum(), x)[0]


@pytest.mark.parametrize(
    ("model", "line", "words"),
    [
        (printing, 1, "`print`"),
        (printing_in_a_kernel, 1, "`loud`: .* prints"),
        (factorising, 1, "`lu_factor`"),
        (differentiating, 3, "`softmax_backward`"),
    ],
)
def test_what_cant_be_saved_is_named_with_its_line_and_leaves_the_old_file(model, line, words, tmp_path):
    (path := tmp_path / "model.gwm").write_bytes(b"old")
    with pytest.raises(
        ExportError, match=rf"test_models\.py:{model.__code__.co_firstlineno + line} .*{words}"
    ):
        gw.deploy.export(model, ROWS, path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_call_of_a_planned_size_dispatches_no_operation():
    (_, again), arrays, names = case_model("mlp"), CASES["mlp"].inputs(7), []
    with intercepting(lambda call: names.append(call.primitive.name) or call.run()):
        again(*arrays)
    assert names.count("matmul") == 3
    again(*arrays)
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    again(*arrays)
    sys.setprofile(None)
    assert "apply" not in calls and len(calls) < 20
