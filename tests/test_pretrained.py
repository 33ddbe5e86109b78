"""The pretrained examples, against the same networks written as plain PyTorch functions.

They download 400 MB, so they run only with `--sweep`.
"""

import importlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.nn import functional as F

import gradwell as gw


@pytest.fixture
def example(monkeypatch, sweep):
    if not sweep:
        pytest.skip("needs --sweep")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module


def weights_of(example):
    return safetensors.torch.load_file(example.model_file(example.MODEL, "model.safetensors"))


def gpt2_logits(weights, tokens):
    """For every position at once, with no cache."""
    w = {key.removeprefix("transformer."): value for key, value in weights.items()}

    def norm(x, name):
        return F.layer_norm(x, [768], w[f"{name}.weight"], w[f"{name}.bias"])

    def project(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x, future = (
        w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)],
        torch.ones(len(tokens), len(tokens)).triu(1),
    )
    for h in (f"h.{layer}" for layer in range(6)):
        qkv = project(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
        q, k, v = (each.view(-1, 12, 64).transpose(0, 1) for each in qkv.chunk(3, 1))
        attention = (q @ k.mT / 8).masked_fill(future == 1, -torch.inf).softmax(2)
        x = x + project((attention @ v).transpose(0, 1).flatten(1), f"{h}.attn.c_proj")
        hidden = F.gelu(project(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"), approximate="tanh")
        x = x + project(hidden, f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


def resnet_logits(w, x):
    def convolve(x, conv, norm, stride):
        x = F.conv2d(x, w[f"{conv}.weight"], None, stride, w[f"{conv}.weight"].shape[2] // 2)
        return F.batch_norm(
            x, *(w[f"{norm}.{each}"] for each in ("running_mean", "running_var", "weight", "bias"))
        )

    x = F.max_pool2d(convolve(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for b in (f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)):
        shrinks = f"{b}.downsample.0.weight" in w
        y = convolve(convolve(x, f"{b}.conv1", f"{b}.bn1", 1 + shrinks).relu(), f"{b}.conv2", f"{b}.bn2", 1)
        x = (y + (convolve(x, f"{b}.downsample.0", f"{b}.downsample.1", 2) if shrinks else x)).relu()
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"])


def test_gpt2_with_its_cache_matches_pytorch_without_one(example):
    gpt2 = example("gpt2")
    model, prompt = gpt2.load(), [464, 1266, 835, 284, 2193]
    tokens = [*prompt, *gpt2.generate(model, prompt, 12)]
    expected = gpt2_logits(weights_of(gpt2), tokens)[4:]
    assert tokens[5:] == expected.argmax(1).tolist()[:12]
    with gw.no_grad():
        cache = model.new_cache(1, len(tokens))
        logits = [model(gw.tensor([prompt]), cache)]
        logits += [model(gw.tensor([[tokens[place]]]), cache, place) for place in range(5, len(tokens))]
    np.testing.assert_allclose(gw.cat(logits).numpy(), expected.numpy(), rtol=0, atol=1e-3)


def test_gpt2_continues_a_text_from_a_folder(example, capsys):
    gpt2 = example("gpt2")
    folder = gpt2.model_file(gpt2.MODEL, "tokenizer.json").parent
    gpt2.load()  # which fetches the other files
    gpt2.main(["Monday, Tuesday, Wednesday,", "--tokens", "3", "--temperature", "0", "--model", str(folder)])
    assert capsys.readouterr().out == "Monday, Tuesday, Wednesday, Thursday, Friday\n"


def test_resnet_matches_pytorch(example, tmp_path):
    resnet = example("resnet18")
    images = gw.stack([image for image, _ in resnet.Pictures(resnet.draw_shapes(tmp_path, 2), 224)][::2])
    with gw.no_grad():
        logits = resnet.load()(images)
    expected = resnet_logits(weights_of(resnet), torch.from_numpy(images.numpy()))
    np.testing.assert_allclose(logits.numpy(), expected.numpy(), rtol=0, atol=1e-3)


def test_resnet_learns_new_classes(example):
    assert example("resnet18").main([]) >= 0.9
