"""The ResNets: their layers, their arithmetic beside PyTorch's, and their weights."""

import hashlib
import io

import numpy as np
import pytest
import torch
import torch.nn.functional as TF

import gradwell as gw
from gradwell.datasets import DownloadError
from gradwell.vision import models
from gradwell.vision.models import registry, resnet
from tests.datasets.published import host as host
from tests.datasets.published import write
from tests.vision.test_functional import PICTURE


@pytest.mark.parametrize(
    ("name", "parameters", "entries"),
    [
        ("resnet18", 11_689_512, 122),
        ("resnet50", 25_557_032, 320),
        ("resnext50_32x4d", 25_028_904, 320),
        ("wide_resnet50_2", 68_883_240, 320),
    ],
)
def test_sizes_are_the_published_ones(name, parameters, entries):
    with gw.device("meta"):
        model = models.get_model(name)
        assert model(gw.empty(2, 3, 64, 64)).shape == (2, 1000)
    assert (sum(each.numel() for each in model.parameters()), len(model.state_dict())) == (
        parameters,
        entries,
    )
    assert "layer2.0.downsample.1.running_var" in model.state_dict() and name in models.list_models()


def test_a_state_dict_from_before_batches_were_counted_loads():
    """The first published weights are such."""
    block = resnet.BasicBlock(2, 2)
    older = {name: each + 1 for name, each in block.state_dict().items() if "num_batches" not in name}
    assert not any(block.load_state_dict(older)) and block.bn2.running_mean.tolist() == [1, 1]


def test_dilation_keeps_the_pictures_size():
    with gw.device("meta"):
        model = models.resnet50(replace_stride_with_dilation=[False, True, True])
        assert gw.nn.Sequential(*list(model.children())[:-2])(gw.empty(2, 3, 64, 64)).shape == (2, 2048, 8, 8)
    assert [block.conv2.dilation[0] for block in model.layer4] == [2, 4, 4]


def test_initialisation():
    gw.manual_seed(0)
    model = models.ResNet(resnet.BasicBlock, [1, 1, 1, 1], zero_init_residual=True)
    weights = {name: each.numpy() for name, each in model.state_dict().items()}
    assert weights["layer2.0.conv1.weight"].std() == pytest.approx((2 / (128 * 9)) ** 0.5, rel=0.02)
    assert not weights["layer2.0.bn2.weight"].any() and weights["layer2.0.bn1.weight"].all()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("block", [resnet.BasicBlock, resnet.Bottleneck])
def test_the_arithmetic_is_a_residual_networks(block):
    model = models.ResNet(block, [1, 1, 1, 1], 7)
    weights = {name: torch.tensor(each.numpy()) for name, each in model.state_dict().items()}

    def normed(x, conv, norm, stride=1):
        x = TF.conv2d(x, weights[f"{conv}.weight"], None, stride, weights[f"{conv}.weight"].size(-1) // 2)
        return TF.batch_norm(x, None, None, weights[f"{norm}.weight"], weights[f"{norm}.bias"], True)

    images = np.random.default_rng(0).normal(size=(4, 3, 64, 64)).astype(np.float32)
    x = TF.max_pool2d(normed(torch.tensor(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, stride in enumerate([1, 2, 2, 2], 1):
        at, branch = f"layer{stage}.0.", x
        for number, step in enumerate([stride, 1] if block is resnet.BasicBlock else [1, stride, 1], 1):
            branch = normed(branch.relu(), f"{at}conv{number}", f"{at}bn{number}", step)
        if f"{at}downsample.0.weight" in weights:
            x = normed(x, f"{at}downsample.0", f"{at}downsample.1", stride)
        x = (x + branch).relu()
    expected = TF.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])
    np.testing.assert_allclose(model(gw.tensor(images)).detach().numpy(), expected, atol=1e-4)


@pytest.fixture
def tiny(host, monkeypatch):
    """A builder, and the name and contents of its weights' file, which PyTorch saved."""
    torch.save({"weight": torch.full((1000, 1), 3.0)}, file := io.BytesIO())
    name = f"tiny-{hashlib.sha256(file.getvalue()).hexdigest()[:8]}.pth"
    host.files[name] = file.getvalue()
    weights = models.WeightsEnum("Tiny_Weights", dict.fromkeys(["V1", "DEFAULT"], models.Weights(name)))
    monkeypatch.setattr(registry, "_MODELS", {})
    return registry.register(weights, lambda num_classes=2: gw.nn.Linear(1, num_classes, False)), name


def test_weights_are_downloaded_once(tiny, host):
    build, name = tiny
    assert build().out_features == build(pretrained=False).out_features == 2 and not host.asked
    for model in build(weights="DEFAULT"), build(True), build(weights=models.get_weight("Tiny_Weights.V1")):
        assert model.weight[999].item() == 3
    assert host.asked == [f"/{name}"]


def test_pytorchs_own_copy_is_used_if_it_is_whole(tiny, host, tmp_path):
    build, name = tiny
    whole = host.files[name]
    host.files[name] = whole[:-1]
    write(tmp_path / "torch" / "hub" / "checkpoints", {name: whole[:-1]})
    with pytest.raises(DownloadError, match=rf"(?s)save it as .*checkpoints.{name}.*sha256:"):
        build(weights="DEFAULT")
    write(tmp_path / "torch" / "hub" / "checkpoints", {name: whole})
    assert build(weights="DEFAULT").weight[0].item() == 3 and len(host.asked) == 1


def test_mistakes_come_before_any_download(host):
    with pytest.raises(ValueError, match=r"num_classes=1000.*replace the last layer"):
        models.resnet18(weights="DEFAULT", num_classes=10)
    with pytest.raises(TypeError, match="ResNet18_Weights"):
        models.resnet18(weights=models.ResNet50_Weights.DEFAULT)
    with pytest.raises(KeyError, match="IMAGENET1K_V1"):
        models.resnet18(weights="IMAGENET1K_V2")
    assert not host.asked


def test_the_weights_say_how_to_prepare_a_picture():
    prepare = models.ResNet50_Weights.DEFAULT.transforms()
    middle = np.asarray(PICTURE.resize((321, 232), 2).crop((48, 4, 272, 228))) / 255
    expected = (middle - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    np.testing.assert_allclose(prepare(PICTURE).numpy().transpose(1, 2, 0), expected, atol=1e-5)
