"""Whole models from PyTorch's exporter, and MiniLM, which downloads 90 MB and so runs only in a sweep."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import gradwell as gw
from tests.deploy.onnx_import.graphs import assert_matches_runtime, conditions, kernels, normal, proto, saved
from tests.deploy.runtimes import runner


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer(6, 8, 2, batch_first=True, bidirectional=True), nn.Linear(16, 3)

    def forward(self, x):
        return self.head(self.layer(x)[0][:, -1])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.LayerNorm(16), nn.LayerNorm(16)
        self.qkv, self.up, self.down = nn.Linear(16, 48), nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = self.qkv(self.first(x)).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4)
        met = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + met.transpose(1, 2).reshape(batch, length, 16)
        return x + self.down(nn.functional.gelu(self.up(self.last(x))))


def cnn():
    first = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*first, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


def decoder():
    grow = nn.Upsample(scale_factor=2), nn.ConvTranspose2d(3, 4, 3, 2, 1, 1), nn.InstanceNorm2d(4)
    blur = nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.ReflectionPad2d(2), nn.AvgPool2d(3, 2, 1)
    return nn.Sequential(*grow, nn.PixelShuffle(2), *blur, nn.Hardswish(), nn.PReLU())


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))


def exported(build, shape, folder, opset=14):
    torch.manual_seed(0)
    model, example = build().eval(), torch.zeros([size if isinstance(size, int) else 5 for size in shape])
    named = {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
    options = {"input_names": ["x"], "dynamic_axes": {"x": named}, "opset_version": opset, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (example,), folder / "model.onnx", **options)
    return model, folder / "model.onnx"


def assert_matches_pytorch(build, shape, folder, opset=14):
    original, path = exported(build, shape, folder, opset)
    model = gw.deploy.load(path)
    for sizes in ({"batch": 2, "length": 7, "width": 6}, {"batch": 1, "length": 11, "width": 9}):
        x = normal(*[sizes.get(size, size) for size in shape])
        wanted = original(torch.from_numpy(x)).detach().numpy()
        np.testing.assert_allclose(model(x).numpy(), wanted, rtol=1e-4, atol=1e-5, strict=True)
    return model


def test_a_cnn_is_one_graph_for_all_sizes(tmp_path):
    assert not conditions(assert_matches_pytorch(cnn, ("batch", 3, 10, 12), tmp_path))


def test_an_lstm_is_one_graph_with_fused_steps(tmp_path):
    model = assert_matches_pytorch(lambda: Recurrent(nn.LSTM), ("batch", "length", 6), tmp_path)
    assert not conditions(model)
    assert sum("lstm" in each for each in kernels(model)) == 4


def test_a_transformer_is_one_graph_with_its_layers_recognised(tmp_path):
    model = assert_matches_pytorch(Transformer, ("batch", "length", 16), tmp_path)
    assert not conditions(model)
    parts = [part for each in kernels(model) for part in each.split("+")]
    assert [parts.count(name) for name in ("layer_norm", "attention", "gelu", "softmax")] == [2, 1, 1, 0]


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)


@pytest.mark.parametrize(
    ("build", "shape", "opsets"),
    [
        (cnn, ("batch", 3, "length", "width"), (7, 9, 11, 20)),
        (decoder, ("batch", 3, "length", "width"), (11, 13, 20)),
        (lambda: Recurrent(nn.LSTM), ("batch", "length", 6), (9, 20)),
        (lambda: Recurrent(nn.GRU), ("batch", "length", 6), (9, 14)),
        (lambda: Recurrent(nn.RNN), ("batch", "length", 6), (14,)),
        (Transformer, ("batch", "length", 16), (17, 20)),
        (encoder, ("batch", 5, 16), (14, 20)),
    ],
)
def test_more_models_match_in_old_and_new_opsets(build, shape, opsets, tmp_path, sweep):
    if not sweep:
        pytest.skip("needs --sweep")
    for opset in opsets:
        assert_matches_pytorch(build, shape, tmp_path, opset)


@pytest.mark.parametrize("captures", [False, True])
def test_fine_tuning_follows_pytorch_and_later_calls_see_the_new_weights(captures, tmp_path):
    original, path = exported(mlp, ("batch", 6), tmp_path)
    model, x, y = gw.deploy.load(path), normal(5, 6), normal(5, 3)
    assert list(model.state_dict()) == list(original.state_dict())
    before = model(x).numpy()

    def trainer(library, model):
        optimizer = library.optim.SGD(model.parameters(), lr=0.1)

        def step(x, y):
            optimizer.zero_grad()
            (model(x) - y).square().mean().backward()
            optimizer.step()

        return step

    ours, theirs = trainer(gw, model.requires_grad_()), trainer(torch, original)
    ours = gw.function(ours) if captures else ours
    for _ in range(3):
        ours(gw.from_numpy(x), gw.from_numpy(y))
        theirs(torch.from_numpy(x), torch.from_numpy(y))
    wanted = original(torch.from_numpy(x)).detach().numpy()
    assert abs(wanted - before).max() > 0.01
    with gw.no_grad():
        for each in (model, copy.deepcopy(model)):
            np.testing.assert_allclose(each(x).numpy(), wanted, rtol=1e-4, atol=1e-5)


def test_an_imported_model_is_saved_with_its_named_sizes(tmp_path):
    model = gw.deploy.load(exported(Transformer, ("batch", "length", 16), tmp_path)[1])
    gw.deploy.export(model, model.inputs, tmp_path / "model.gwm")
    again, x = gw.deploy.load(tmp_path / "model.gwm"), normal(3, 21, 16)
    np.testing.assert_allclose(again(x).numpy(), model(x).numpy(), rtol=1e-4, atol=1e-5)


def test_minilm_matches_onnx_runtime(sweep):
    if not sweep:
        pytest.skip("needs --sweep")
    from huggingface_hub import hf_hub_download

    generator, calls = np.random.default_rng(0), []
    for batch, length in [(1, 1), (1, 16), (2, 9), (7, 33), (32, 20), (1, 512)]:
        mask = np.arange(length) < generator.integers(1, length + 1, (batch, 1))
        mask[6:7] = False  # a row that is all padding
        tokens, kinds = (generator.integers(0, count, (batch, length)) for count in (30522, 2))
        calls.append([tokens, mask.astype(np.int64), kinds])
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = assert_matches_runtime(path, *calls, atol=1e-4)
    found = kernels(model)
    assert (found.count("attention"), found.count("layer_norm")) == (6, 13)
    assert len(found) <= 61


KEEP_SIZES_OPEN = {
    "a sum that looks like a bias": (
        "(float[n, 4] x) => (float[n, 4] y) { product = MatMul(x, w)\n y = Add(product, x) }",
        {"w": normal(4, 4)},
        (4, 4),
    ),
    "resizing to a size that the input may have": (
        '(float[1, 1, n] x) => (float[1, 1, 6] y) { y = Resize <mode = "linear"> (x, "", "", sizes) }',
        {"sizes": [1, 1, 6]},
        (1, 1, 6),
    ),
    "a padded shape": (
        """(float[n] x) => (float[n, 1] y) {
            size = Shape(x)
            shape = Pad(size, pads, one)
            y = Reshape(x, shape)
        }""",
        {"pads": [0, 1], "one": 1},
        (3,),
    ),
    "a padding that is half of a difference": (
        """(float[n] x) => (float[m] y) {
            size = Shape(x)
            gap = Sub(ten, size)
            half = Div(gap, two)
            pads = Concat <axis = 0> (half, half)
            y = Pad(x, pads)
        }""",
        {"ten": [10], "two": [2]},
        (13,),
    ),
}


@pytest.mark.parametrize("name", KEEP_SIZES_OPEN)
def test_an_imported_model_is_exported_for_every_size(name, tmp_path):
    text, initializers, shape = KEEP_SIZES_OPEN[name]
    model = gw.deploy.load(path := saved(proto(text, **initializers), tmp_path))
    gw.deploy.export(model, model.inputs, again := tmp_path / "again.onnx")
    np.testing.assert_allclose(
        *[runner(each)(normal(*shape))[0] for each in (again, path)], atol=1e-5, strict=True
    )


def test_a_loop_that_is_unrolled_along_a_named_size_needs_that_fixed(tmp_path):
    text = """(float[n] x) => (float[m] y) {
        count = Size(x)
        y = Loop(count, "", x) <body = step (int64 at, bool go, float[] old) => (bool on, float[] new) {
            on = Identity(go)
            new = Concat <axis = 0> (old, x)
        }>
    }"""
    model = gw.deploy.load(saved(proto(text), tmp_path))
    with pytest.raises(gw.deploy.ExportError, match="only if the size 'n' is 8"):
        gw.deploy.export(model, model.inputs, tmp_path / "model.gwm")
