"""What holds for both formats. Each file runs in its own runtime, and is compared with eager."""

import importlib
import math
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

import gradwell as gw
from gradwell import nn
from gradwell.deploy import litert, onnx_export
from gradwell.deploy.freezing import freeze
from gradwell.nn import functional as F
from tests.deploy.models import BATCHES, CASES, assert_matches_eager
from tests.deploy.runtimes import operators, runner, undelegated

FAILS = {"expected_exception": Exception, "match": r"ONNXRuntimeError|failed to invoke"}


@pytest.fixture(params=[".onnx", ".tflite"])
def path(request, tmp_path):
    return tmp_path / f"model{request.param}"


def specs_for(arrays):
    return [gw.TensorSpec(("batch", *x.shape[1:]), gw.from_numpy(x).dtype) for x in arrays]


def assert_like_pytorch(function, arrays, path, specs=None, tolerance=1e-5):
    """`function` takes `torch` or `gradwell` first. PyTorch compiles nothing, so it is the quicker judge."""
    gw.deploy.export(lambda *tensors: function(gw, *tensors), specs or specs_for(arrays), path)
    wanted = function(torch, *[torch.tensor(each) for each in arrays])
    wanted = wanted if isinstance(wanted, tuple) else [wanted]
    for found, each in zip(runner(path)(*arrays), wanted, strict=True):
        if each.is_floating_point():
            np.testing.assert_allclose(found, each.detach().numpy(), tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(found, each.numpy(), strict=True)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer", "lstm"])
def test_models_match_eager_at_several_batch_sizes(name, path):
    case = CASES[name]
    model = case.model()
    gw.deploy.export(model, case.specs() if path.suffix == ".onnx" else case.specs(length=9), path)
    run = runner(path)
    for batch in BATCHES:
        assert_matches_eager(run(*case.inputs(batch)), model, case.inputs(batch))


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


def test_resnet18_matches_eager_with_no_needless_operator(example, path, sweep):
    model, arrays = example("resnet18").ResNet18().eval(), [normal(2, 3, 33, 40)]
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean, layer.running_var = map(gw.from_numpy, 1 + normal(2, layer.num_features) / 5)
    gw.deploy.export(model, specs_for(arrays), path)
    wanted = {"Conv": 20, "BatchNormalization": 20, "Relu": 17, "Add": 8, "MaxPool": 1, "Gemm": 1}
    wanted |= {"GlobalAveragePool": 1, "Squeeze": 1}
    if path.suffix == ".tflite":
        wanted = {"TRANSPOSE": 1, "CONV_2D": 20, "ADD": 8, "MAX_POOL_2D": 1, "MEAN": 1, "FULLY_CONNECTED": 1}
    assert {name: count for name, count in operators(path).items() if name != "PAD"} == wanted
    results = (run := runner(path))(*arrays)
    assert path.suffix == ".onnx" or not undelegated(run)
    if sweep:  # its kernels take long to compile
        assert_matches_eager(results, model, arrays)


def test_gpt2_matches_eager_and_its_cache_leaves_no_trace(example, path):
    config = {"n_embd": 32, "n_head": 4, "n_layer": 2, "n_positions": 20, "vocab_size": 50}
    gpt = example("gpt2").GPT2(config | {"layer_norm_epsilon": 1e-5}).eval()
    for weight in gpt.parameters():
        weight.data = gw.from_numpy(normal(*weight.shape) / 4)

    def model(tokens):
        return gpt(tokens, gw.empty(2, 2, tokens.shape[0], 4, tokens.shape[1], 8))

    lengths = (1, 9, 20) if path.suffix == ".onnx" else (9,)
    gw.deploy.export(model, [gw.TensorSpec(("batch", "length" if len(lengths) > 1 else 9), gw.int64)], path)
    run = runner(path)
    for batch, length in zip((3, 1, 2), lengths):
        arrays = CASES["transformer"].inputs(batch, length)
        assert_matches_eager(run(*arrays), model, arrays)
    assert not {"ScatterElements", "Pad", "PAD", "CONCATENATION", "FILL"} & operators(path).keys()
    if path.suffix == ".onnx":
        with pytest.raises(**FAILS):
            run(*CASES["transformer"].inputs(1, 21))


def layer_twins(build):
    """One layer in both libraries, with the same weights."""
    torch.manual_seed(0)
    theirs = build(torch.nn).eval()
    with gw.device("meta"):
        ours = build(nn).eval()
    ours.load_state_dict(
        {key: gw.from_numpy(x.numpy()) for key, x in theirs.state_dict().items()}, assign=True
    )
    return lambda module, x: flatten((ours if module is gw else theirs)(x))


def flatten(nest):
    return tuple(leaf for part in nest for leaf in flatten(part)) if isinstance(nest, tuple) else (nest,)


IMAGES, SEQUENCES, STEPS = (2, 4, 9, 10), (2, 4, 11), (2, 5, 4)
# Each with its input's shape, and an operator that stands for it in ONNX and in LiteRT.
LAYERS = {
    "conv1d": (
        lambda n: n.Sequential(n.Conv1d(4, 6, 3, 2, 1), n.BatchNorm1d(6), n.ReLU(), n.MaxPool1d(2)),
        SEQUENCES,
        "Conv",
        "CONV_2D",
    ),
    "conv3d": (lambda n: n.Conv3d(2, 3, 2, padding=1), (2, 2, 3, 4, 5), "Conv", "CONV_2D"),
    "depthwise": (
        lambda n: n.Sequential(n.Conv2d(4, 8, 3, 2, 1, groups=4), n.ReLU6()),
        IMAGES,
        "Conv",
        "DEPTHWISE_CONV_2D",
    ),
    "grouped": (lambda n: n.Conv2d(4, 6, (2, 3), padding=2, dilation=2, groups=2), IMAGES, "Conv", "CONV_2D"),
    "reflecting": (lambda n: n.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"), IMAGES, "Conv", "CONV_2D"),
    "transposed": (
        lambda n: n.Sequential(n.ConvTranspose2d(4, 3, 2, 2), n.ReLU()),
        IMAGES,
        "ConvTranspose",
        "TRANSPOSE_CONV",
    ),
    "transposed in full": (
        lambda n: n.ConvTranspose2d(4, 6, 3, (3, 2), (0, 2), (2, 1), 2, dilation=2),
        IMAGES,
        "ConvTranspose",
        "TRANSPOSE_CONV",
    ),
    "transposed1d": (
        lambda n: n.ConvTranspose1d(4, 3, 3, 2, 1, 1),
        SEQUENCES,
        "ConvTranspose",
        "TRANSPOSE_CONV",
    ),
    "rounded up": (lambda n: n.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGES, "MaxPool", "MAX_POOL_2D"),
    "averaged": (lambda n: n.AvgPool2d(3, 2, 1, ceil_mode=True), IMAGES, "AveragePool", "AVERAGE_POOL_2D"),
    "nearest": (lambda n: n.Upsample(scale_factor=(2, 3)), IMAGES, "Resize", "RESIZE_NEAREST_NEIGHBOR"),
    "nearest uneven": (lambda n: n.Upsample((13, 7), mode="nearest-exact"), IMAGES, "Gather", "GATHER"),
    "bilinear": (lambda n: n.Upsample((13, 7), mode="bilinear"), IMAGES, "Resize", "RESIZE_BILINEAR"),
    "corners": (
        lambda n: n.Upsample((1, 17), mode="bilinear", align_corners=True),
        IMAGES,
        "Resize",
        "RESIZE_BILINEAR",
    ),
    "bicubic": (lambda n: n.Upsample((13, 7), mode="bicubic"), IMAGES, "Resize", "GATHER"),
    "by a factor": (lambda n: n.Upsample(scale_factor=1.3, mode="linear"), SEQUENCES, "Gather", "GATHER"),
    "trilinear": (
        lambda n: n.Upsample((4, 7, 3), mode="trilinear"),
        (2, 2, 3, 4, 5),
        "Resize",
        "RESIZE_BILINEAR",
    ),
    "shuffle": (lambda n: n.PixelShuffle(2), IMAGES, "Transpose", "TRANSPOSE"),
    "group norm": (lambda n: n.GroupNorm(2, 4), IMAGES, "InstanceNormalization", "MEAN"),
    "rms norm": (lambda n: n.RMSNorm(4), STEPS, "ReduceMean", "MEAN"),
    "gru": (lambda n: n.GRU(4, 3, 2, batch_first=True, bidirectional=True), STEPS, "GRU", "FULLY_CONNECTED"),
    "lstm": (
        lambda n: n.LSTM(4, 3, bias=False, batch_first=True, bidirectional=True),
        STEPS,
        "LSTM",
        "FULLY_CONNECTED",
    ),
    "projecting lstm": (
        lambda n: n.LSTM(4, 3, batch_first=True, proj_size=2),
        STEPS,
        "Gemm",
        "FULLY_CONNECTED",
    ),
    "rnn": (lambda n: n.RNN(4, 3, nonlinearity="relu", batch_first=True), STEPS, "RNN", "FULLY_CONNECTED"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_become_the_formats_own_operators(name, path):
    build, shape, *wanted = LAYERS[name]
    assert_like_pytorch(layer_twins(build), [normal(*shape)], path)
    assert wanted[path.suffix == ".tflite"] in operators(path)


def random_steps(choose):
    """Those of a view. Each is a kind, a number that picks the dimension, and a slice."""
    bounds = [(None, None), (1, None), (2, None), (-2, None), (None, -1), (1, -1), (None, 3), (1, 3)]
    return [
        (choose.randrange(7), choose.randrange(120), slice(*choose.choice(bounds), choose.choice([1, 1, 2])))
        for _ in range(choose.randrange(1, 5))
    ]


def viewed(x, steps):
    for kind, number, part in steps:
        dim = number % x.ndim
        if kind == 0:
            x = x.transpose(dim, number // 7 % x.ndim)
        elif kind < 3:
            x = x[(slice(None),) * dim + (part,)]
        elif kind == 3 and x.ndim > 1:
            x = x.select(dim, -(number // 60))
        elif kind == 4:
            x = x.unsqueeze(dim)
        elif kind == 5 and x.ndim > 2:
            x = x.diagonal(0, -2, -1)
    return x


def test_reads_and_writes_through_random_views(path, sweep):
    """With fixed sizes, and with a named one at each size that the graph serves."""
    compared, write = 0, (onnx_export if path.suffix == ".onnx" else litert).write
    for seed in range(300 if sweep else 6):
        steps = [random_steps(choose := random.Random(seed)), random_steps(choose), random_steps(choose)]

        def function(x, seed=seed, steps=steps):
            base = [x * 1, x.transpose(1, 2) * 1, (x * 1).view(x.shape[0], 2, 2, 6), x.flatten() * 1][
                seed % 4
            ]
            viewed(base, steps[0]).mul_(3)
            viewed(base, steps[1]).fill_(7)
            return base, viewed(base, steps[2]) + 1

        for first, batches in (5, [5]), ("batch", [1, 2, 3, 5, 8]):
            with suppress(IndexError):  # from selecting in an empty slice
                frozen = freeze(function, [gw.TensorSpec((first, 4, 6))], {"batch": 5})
                write(frozen, path)
                for batch in [each for each in batches if frozen.values_for({"batch": each}) is not None]:
                    with suppress(IndexError):
                        wanted = function(torch.tensor(x := normal(batch, 4, 6)))
                        for found, each in zip(runner(path)(x), wanted, strict=True):
                            np.testing.assert_allclose(
                                found, each, 1e-6, err_msg=f"{seed=} {batch=}", strict=True
                            )
                        compared += 1
    assert compared > 20


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.float32])
def test_division_has_pythons_signs(dtype, path):
    a, b = (each.ravel().astype(dtype) for each in np.meshgrid([-127, -7, -6, 0, 1, 6, 7], [-3, -1, 1, 2, 3]))

    def function(module, a, b):
        return a // b, a % b, module.fmod(a, b), a.div(b, rounding_mode="trunc"), a // -2, a % 3

    assert_like_pytorch(function, [a, b], path)


def test_large_integers_stay_exact(path):
    x = np.array([[2**62 + 1, -(2**53) - 1, 2**31, 3], [2**32, 2**32 - 1, -(2**31) - 1, -(2**63)]])

    def function(module, x):
        totals = x[:, 1:].sum(1), x[:, 1:].prod(1), x.sum(), x.cumsum(1), x.amax(1), x.amin(1)
        compared = module.maximum(x, x.flip(1)), x.clamp(-5, 2**31 + 5), x.sort().indices, x > 2**62
        return *totals, *compared, x % 1000, x % -1, x * 3, x[:, :3].abs()

    assert_like_pytorch(function, [x], path)
    gw.deploy.export(lambda x: x // 7, [x], path)
    if path.suffix == ".onnx":
        np.testing.assert_array_equal(runner(path)(x)[0], x // 7)
    else:
        with pytest.raises(**FAILS):
            runner(path)(x)


def test_rounding_and_the_ends_of_functions(path):
    x = np.float32([math.nan, math.inf, -math.inf, 0, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 1e-9, -1, 80])
    names = ["round", "floor", "trunc", "sign", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "erf"]
    names += ["erfc", "sinh", "asinh", "atanh"]
    function = lambda m, x: (*(getattr(m, name)(x) for name in names), x[3:].long(), x.argmax(), x.argsort())  # noqa: E731
    assert_like_pytorch(function, [x], path, [gw.TensorSpec(x.shape)])


def test_negative_indices_count_from_the_end_and_bad_ones_fail(path):
    def function(module, x, index):
        return x[index], x[:, index], x[index, index], x.index_put((index[:1],), x[1] * 2)

    assert_like_pytorch(function, [normal(3, 4), np.array([-1, 0, -3])], path)
    for bad in (3, -4):
        with pytest.raises(**FAILS):
            runner(path)(normal(3, 4), np.array([1, 0, bad]))


def test_a_position_that_is_read_from_a_tensor(path):
    def function(module, x, at):
        (y := x.clone())[:, at] = 5
        return y, x[:, at : at + 2], x[-1, at]

    specs = [gw.TensorSpec(("batch", 6, 2)), gw.TensorSpec((), gw.int64)]
    assert_like_pytorch(function, [normal(3, 6, 2), np.array(3)], path, specs)
    with pytest.raises(Exception, match=r"ONNXRuntimeError|failed to"):
        runner(path)(normal(3, 6, 2), np.array(6))


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_query_that_sees_no_key_gives_zeros(is_causal, path):
    def attend(x, mask):
        hiding = gw.zeros(mask.shape).masked_fill(~mask, -math.inf)
        return tuple(
            F.scaled_dot_product_attention(x, x, x, each, is_causal=is_causal) for each in (mask, hiding)
        )

    arrays = [normal(2, 4, 5, 8), np.array([[0, 0, 0, 0, 0], [0, 1, 1, 0, 1]], bool).reshape(2, 1, 1, 5)]
    gw.deploy.export(attend, specs_for(arrays), path)
    results = runner(path)(*arrays)
    assert not results[0][0].any() and results[0][1].any()
    assert_matches_eager(results, attend, arrays)


def test_an_assertion_is_checked_at_each_run(path):
    def model(x):
        assert x.shape[0] < 4
        assert x.sum() > 0, "not positive"
        return x + 1

    gw.deploy.export(model, [gw.TensorSpec(("batch",))], path)
    assert runner(path)(np.ones(3, np.float32))[0].tolist() == [2, 2, 2]
    for bad in (np.ones(4, np.float32), -np.ones(3, np.float32)):
        with pytest.raises(**FAILS):
            runner(path)(bad)


def test_inputs_and_outputs_keep_their_order_and_dtypes(path):
    def function(module, z, unused, a):
        return a, z * 2, module.ones(2), a, z * 2, z > 0

    assert_like_pytorch(function, [normal(2, 3), normal(2), np.uint8([[1], [200]])], path)


def test_many_dimensions(path):
    def function(module, x):
        y = x.permute(0, 1, 3, 2, 4, 6, 5)
        return (
            y[:, :, 1:] * 1,
            x * x[:, :1, :, :1, :, :1],
            x > x.mean((1, 2), keepdim=True),
            x @ x.mT,
            x.softmax(2),
            x.argmax(3),
            x.cumsum(2),
            x.flip(1),
            module.cat([x, x * 2], 2),
            x.tanh() + x,
            x.exp(),
            (x * 2).relu(),
            x[:, :1].expand_as(x) * 1,
            x @ module.eye(2),
        )

    if path.suffix == ".tflite":
        with pytest.raises(gw.deploy.ExportError, match="more than 6 dimensions"):
            gw.deploy.export(lambda x: x.permute(6, 5, 4, 3, 2, 1, 0), [normal(*[2] * 7)], path)
    assert_like_pytorch(function, [normal(*[2] * 7)], path)


def printing(x):
    gw.print(x)
    return x


@pytest.mark.parametrize(
    ("model", "message", "line"),
    [
        (CASES["kernel"].build, "the kernel `running_maximum`", "running_maximum(x, out"),
        (lambda: lambda x: gw.linalg.inv(x), r"`inv` \(a call of NumPy\)", "gw.linalg.inv(x)"),
        (lambda: printing, "`print`", "gw.print(x)"),
        (lambda: lambda x: x.lgamma(), "`lgamma`", "x.lgamma()"),
        (lambda: lambda x: x.bfloat16(), "`to` in bfloat16", "x.bfloat16()"),
        (lambda: lambda x: x.view(gw.int32) + 1, "viewed as another dtype", "x.view(gw.int32)"),
    ],
)
def test_a_refusal_names_the_operation_and_the_line_and_leaves_the_old_file(model, message, line, path):
    path.write_text("older")
    with pytest.raises(gw.deploy.ExportError, match=message) as caught:
        gw.deploy.export(model(), [gw.TensorSpec((5, 5))], path)
    file, number = str(caught.value).split(" in `")[0].rsplit(":", 1)
    assert line in Path(file).read_text().splitlines()[int(number) - 1]
    assert [each.read_text() for each in path.parent.iterdir()] == ["older"]


def test_a_size_that_the_model_fixes_is_refused(path):
    with pytest.raises(gw.deploy.ExportError, match=r"'batch'.*fixed size"):
        gw.deploy.export(lambda x: gw.stack(x.unbind(0)[::-1]), [gw.TensorSpec(("batch", 2))], path)
