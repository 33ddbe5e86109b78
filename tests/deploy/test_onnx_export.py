"""What is particular to ONNX, and `gw.onnx.export`."""

import inspect
import io

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import gradwell as gw
from gradwell import nn
from gradwell.deploy.onnx_export import files
from tests.deploy.models import BATCHES, CASES, assert_matches_eager
from tests.deploy.runtimes import operators, runner
from tests.deploy.test_onnx_and_litert import assert_like_pytorch, layer_twins, normal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def shapes(ends):
    return {end.name: [n.dim_param or n.dim_value for n in end.type.tensor_type.shape.dim] for end in ends}


def test_a_loop_and_a_branch_on_data_match_eager(path):
    case = CASES["loop"]
    gw.deploy.export(model := case.model(), case.specs(), path)
    assert {"Loop", "If"} <= operators(path).keys()
    run = runner(path)
    for batch in BATCHES:
        assert_matches_eager(run(*case.inputs(batch)), model, case.inputs(batch))


def test_loops_over_a_named_size_nest_write_and_check(path):
    def function(module, x):
        out, count = module.zeros_like(x), 0
        for step in range(x.shape[1]):
            row = x[:, step] + out[:, step - 1]
            assert row.sum() < 1000
            while row.sum() > 1:
                row, count = row / 2, count + 1
            if step % 2 == 0:
                out[:, step] = row
        return out * count

    specs = [gw.TensorSpec(("batch", "length", 2))]
    assert_like_pytorch(function, [normal(3, 7, 2) + 2], path, specs)
    with pytest.raises(Exception, match="check: "):
        runner(path)(normal(3, 7, 2) + 2000)


@pytest.mark.parametrize("name", ["transformer", "lstm"])
def test_exported_with_a_dynamic_length_from_an_example_of_40_runs_at_248(name, path):
    case = CASES[name]
    model, example = case.model(), gw.from_numpy(case.inputs(1, 40)[0])
    gw.onnx.export(model, (example,), path, input_names=["x"], dynamic_axes={"x": {0: "batch", 1: "length"}})
    assert shapes(onnx.load(path).graph.input)["x"][:2] == ["batch", "length"]
    for arrays in (case.inputs(2, 248), case.inputs(1, 1)):
        assert_matches_eager(runner(path)(*arrays), model, arrays)


def test_images_of_any_size(path):
    def build(n):
        down = n.Conv2d(2, 4, 3, 2, 1), n.MaxPool2d(3, 2, 1), n.GroupNorm(2, 4), n.ReflectionPad2d(1)
        return n.Sequential(
            *down, n.ConvTranspose2d(4, 2, 2, 2), n.Upsample(scale_factor=2), n.AdaptiveAvgPool2d(1)
        )

    specs = [gw.TensorSpec(("batch", 2, "height", "width"))]
    assert_like_pytorch(layer_twins(build), [normal(1, 2, 401, 380)], path, specs)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("mlp", {"Gemm": 3, "Relu": 1, "Tanh": 1}),
        (
            "cnn",
            {
                "Conv": 3,
                "BatchNormalization": 1,
                "Relu": 1,
                "MaxPool": 1,
                "Reshape": 1,
                "Gemm": 1,
                "Softmax": 1,
            },
        ),
        (
            "transformer",
            {"Gather": 2, "Shape": 1, "MatMul": 7, "Reshape": 4, "LayerNormalization": 2, "Gelu": 1},
        ),
        ("lstm", {"LSTM": 2, "Transpose": 1, "Shape": 0}),
    ],
)
def test_the_graph_is_plain_and_has_the_state_dict(name, wanted, path):
    case = CASES[name]
    gw.deploy.export(model := case.model(), case.specs(), path)
    found, graph = operators(path), onnx.load(path).graph
    assert {operator: found[operator] for operator in wanted} == wanted
    weights = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for key, weight in model.state_dict().items():
        if weight.is_floating_point():
            np.testing.assert_array_equal(weights[key], weight.numpy(), strict=True)
    moved = [node for node in graph.node if node.op_type == "Transpose" and node.input[0] not in weights]
    assert len(moved) == {"transformer": 4, "lstm": 1}.get(name, 0)


@pytest.mark.parametrize("name", ["cnn", "transformer", "lstm", "loop"])
def test_every_opset_gives_the_same(name, path, sweep):
    for opset in range(13, 24) if sweep else (13, 23):
        case = CASES[name]
        model, arrays = case.model(), case.inputs(7)
        example = gw.from_numpy(case.inputs(2)[0])
        gw.onnx.export(model, example, path, opset_version=opset, dynamic_shapes=[{0: "batch"}])
        assert onnx.load(path).opset_import[0].version == opset
        assert_matches_eager(runner(path)(*arrays), model, arrays)


def test_a_model_past_the_limit_gets_external_data(path, monkeypatch):
    case = CASES["mlp"]
    monkeypatch.setattr(files, "MOST_BYTES", 20_000)
    gw.deploy.export(model := case.model(), case.specs(), path)
    assert sorted(each.name for each in path.parent.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert path.stat().st_size < 5000
    assert_matches_eager(runner(path)(*case.inputs(2)), model, case.inputs(2))
    with pytest.raises(gw.deploy.ExportError, match="needs external data"):
        gw.onnx.export(model, (gw.ones(1, 30),), path.with_name("other.onnx"), external_data=False)


def test_names_that_clash_or_are_odd_stay_apart(path):
    layer = nn.Linear(3, 2)
    gw.onnx.export(layer, gw.ones(1, 3), path, input_names=["weight"], output_names=["gemm 名\n"])
    assert_matches_eager(runner(path)(normal(1, 3)), layer, [normal(1, 3)])
    with pytest.raises(ValueError, match="are named 'x'"):
        gw.onnx.export(layer, gw.ones(1, 3), path, input_names=["x"], output_names=["x"])


def test_the_signature_is_pytorchs():
    ours, theirs = (inspect.signature(module.onnx.export).parameters.values() for module in (gw, torch))
    assert [(each.name, each.kind) for each in ours] == [(each.name, each.kind) for each in theirs]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.drop = nn.Linear(3, 2), nn.Dropout()

    def forward(self, pair, scale, *, extra):
        assert gw.onnx.is_in_onnx_export()
        return {"sum": self.drop(self.linear(pair[0])) * scale + pair[1] + extra["shift"]}


def test_nested_arguments_keywords_and_constants(path):
    model, file = Mixed(), io.BytesIO()
    program = gw.onnx.export(
        model,
        ([gw.ones(4, 3), gw.ones(2)], 2.0),
        file,
        kwargs={"extra": {"shift": gw.ones(4, 1)}},
        dynamic_shapes={"pair": [("rows", None), None], "extra": {"shift": {0: "rows"}}},
        output_names=["total"],
    )
    assert model.drop.training and not gw.onnx.is_in_onnx_export()
    graph = onnx.load_from_string(file.getvalue()).graph
    assert shapes(graph.input) == {"pair_0": ["rows", 3], "pair_1": [2], "extra_shift": ["rows", 1]}
    assert shapes(graph.output) == {"total": ["rows", 2]}
    assert {"linear.weight", "linear.bias"} <= {each.name for each in program.model_proto.graph.initializer}
    program.save(path)
    x, bias, shift = normal(5, 3), normal(2), normal(5, 1)
    wanted = (
        (x @ model.linear.weight.detach().numpy().T + model.linear.bias.detach().numpy()) * 2 + bias + shift
    )
    np.testing.assert_allclose(runner(path)(x, bias, shift)[0], wanted, 1e-5, 1e-5)


def test_dynamic_axes_as_lists_and_for_outputs():
    axes = {"x": [0], "y": {0: "n"}}
    program = gw.onnx.export(
        nn.Flatten(0), gw.ones(2, 3), input_names=["x"], output_names=["y"], dynamic_axes=axes
    )
    graph = program.model_proto.graph
    assert shapes([*graph.input, *graph.output]) == {"x": ["x_0", 3], "y": ["n"]}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"export_params": False}, NotImplementedError, "`export_params`"),
        ({"training": gw.onnx.TrainingMode.TRAINING}, NotImplementedError, "`training`"),
        ({"custom_opsets": {"mine": 1}}, NotImplementedError, "`custom_opsets`"),
        ({"opset_version": 9}, NotImplementedError, "`opset_version` must be from 13 to 23"),
        ({"dynamic_axes": {"typo": [0]}}, ValueError, "'typo'"),
        ({"dynamic_axes": {"input": [2]}}, ValueError, "no axis 2"),
        ({"dynamic_shapes": [{0: "n", 1: "n"}]}, ValueError, "'n' is 3"),
        ({"input_names": ["a", "b"]}, ValueError, "2 names for 1"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message, path):
    with pytest.raises(error, match=message):
        gw.onnx.export(nn.ReLU(), (gw.ones(2, 3),), path, **arguments)
    assert not path.exists()


def test_float16_and_float64(path):
    for dtype, tolerance in (np.float16, 2e-3), (np.float64, 1e-12):
        function = lambda m, x: ((x @ x.T).softmax(1), x.tanh() * 2 + x.flip(1), x.abs().log1p().sum(1))  # noqa: E731
        assert_like_pytorch(function, [normal(3, 4).astype(dtype)], path, tolerance=tolerance)


def test_dims_name_sizes_and_a_last_dict_holds_keywords(path):
    def scaled(x, scale=None, shift=None):
        return x * scale + shift

    Dim, x = gw.export.Dim, gw.ones(2, 3)
    keywords = {"shift": gw.ones(3), "scale": gw.ones(2, 1)}
    (batch,) = gw.export.dims("batch", max=64)
    sizes = {"x": (batch, Dim.AUTO), "scale": (batch, Dim.STATIC), "shift": {0: Dim.DYNAMIC}}
    found = shapes(gw.onnx.export(scaled, (x, keywords), dynamic_shapes=sizes).model_proto.graph.input)
    assert list(found.items()) == [("x", ["batch", "x_1"]), ("shift", ["x_1"]), ("scale", ["batch", 1])]
    older = gw.onnx.export(scaled, (x, keywords), dynamo=False)
    assert list(shapes(older.model_proto.graph.input)) == ["x", "scale", "shift"]


@pytest.mark.parametrize(
    "options", [{}, {"padding": 1}, {"divisor_override": 5}, {"padding": 1, "count_include_pad": False}]
)
def test_average_pooling_that_rounds_up_takes_any_size(options, path):
    def pool(module, x):
        return module.nn.functional.avg_pool2d(x, 3, 2, ceil_mode=True, **options)

    for rows, columns in ((5, 16), (8, 3)):
        assert_like_pytorch(
            pool, [normal(1, 2, rows, columns)], path, [gw.TensorSpec((1, 2, "rows", "columns"))]
        )
