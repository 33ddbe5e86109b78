"""What is particular to LiteRT."""

import math

import pytest
from ai_edge_litert.interpreter import Interpreter

import gradwell as gw
from gradwell.deploy.litert import files
from tests.deploy.models import CASES, assert_matches_eager
from tests.deploy.runtimes import operators, runner, undelegated
from tests.deploy.test_onnx_and_litert import assert_like_pytorch, layer_twins, normal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


def test_the_signature_runner_takes_names_and_any_batch(path):
    case = CASES["lstm"]
    gw.deploy.export(model := case.model(), case.specs(length=9), path)
    interpreter = Interpreter(str(path))
    assert interpreter.get_input_details()[0]["shape_signature"].tolist() == [-1, 9, 6]
    run = interpreter.get_signature_runner("serving_default")
    for batch in (3, 1):
        results = run(x=case.inputs(batch)[0])
        assert_matches_eager([results["output0"], results["output1"]], model, case.inputs(batch))


@pytest.mark.parametrize(
    ("name", "wanted", "left"),
    [
        ("mlp", {"FULLY_CONNECTED": 3, "RELU": 0}, {}),
        ("cnn", {"CONV_2D": 3, "TRANSPOSE": 2, "MUL": 0, "ADD": 0, "RELU": 0, "PAD": 0}, {}),
        ("transformer", {"FULLY_CONNECTED": 5, "TRANSPOSE": 4, "GELU": 1, "SHAPE": 0}, {"GATHER": 1}),
    ],
)
def test_xnnpack_takes_the_model(name, wanted, left, path):
    case = CASES[name]
    gw.deploy.export(case.model(), case.specs(length=9), path)
    assert {operator: operators(path)[operator] for operator in wanted} == wanted
    (run := runner(path))(*case.inputs(7))
    assert undelegated(run) == left


def test_images_stay_channels_last_through_gates_joins_and_resizing(path):
    first, squeeze, last = (
        layer_twins(lambda n, sizes=sizes: n.Conv2d(*sizes)) for sizes in ((3, 4, 3), (4, 4, 1), (8, 2, 1))
    )

    def function(module, x):
        (x,) = first(module, x)
        gated = x * squeeze(module, x.mean((2, 3), keepdim=True))[0].sigmoid()
        both = module.cat([gated, module.nn.functional.hardswish(x)], 1)[:, :, 1:]
        return last(module, module.nn.functional.interpolate(both, scale_factor=2))[0].softmax(1)

    assert_like_pytorch(function, [normal(2, 3, 7, 8)], path)
    assert operators(path)["TRANSPOSE"] == 2


def test_a_layer_that_two_read_takes_nothing_in(path):
    layer = layer_twins(lambda n: n.Linear(3, 4))

    def function(module, x):
        (y,), (z,) = layer(module, x), layer(module, x * 2)
        return y, y.relu(), y * 2, (z / module.tensor([1.0, 0, 2, 3])), 1 - layer(module, -x)[0].relu() * -2

    assert_like_pytorch(function, [normal(2, 3)], path)


def test_gelu_by_erf_becomes_one_operator(path):
    def function(module, x, y):
        return x * (module.erf(x / math.sqrt(2)) + 1) * 0.5, 0.5 * y * (1 + (y * 0.5**0.5).erf())

    assert_like_pytorch(function, [normal(2, 5), normal(2, 3)], path)
    assert operators(path) == {"GELU": 2}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("transformer", "only the batch can vary, so 'length' must be fixed at export"),
        ("loop", r"models\.py:\d+ .* a loop"),
    ],
)
def test_other_named_sizes_and_control_flow_are_refused(name, message, path):
    with pytest.raises(gw.deploy.ExportError, match=message):
        gw.deploy.export(CASES[name].model(), CASES[name].specs(), path)
    assert not any(path.parent.iterdir())


def test_weights_past_the_limit_are_refused(path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 1000)
    with pytest.raises(gw.deploy.ExportError, match="2 GB at most"):
        gw.deploy.export(CASES["mlp"].model(), CASES["mlp"].specs(), path)
