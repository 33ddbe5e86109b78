"""Layers under `vmap`: each example's gradients against a loop, and the batch's against their sum."""

import pytest

import gradwell as gw
from gradwell import nn
from tests.func.test_table_mapped import EXAMPLES, assert_close, looped, weighted

LAYERS = {
    "conv1d": (lambda: nn.Conv1d(2, 3, 3, padding=1, padding_mode="reflect"), (2, 2, 6)),
    "conv3d": (lambda: nn.Sequential(nn.Conv3d(1, 2, 2), nn.MaxPool3d(2)), (1, 1, 3, 5, 3)),
    "transposed": (lambda: nn.ConvTranspose2d(2, 4, 3, 2, 1, 1, groups=2), (2, 2, 3, 3)),
    "group_norm": (lambda: nn.GroupNorm(2, 4), (2, 4, 3, 3)),
    "instance_norm": (lambda: nn.InstanceNorm2d(4, affine=True), (2, 4, 3, 3)),
    "rms_norm": (lambda: nn.RMSNorm(5), (2, 5)),
    "upsample": (
        lambda: nn.Sequential(nn.PReLU(), nn.Upsample(scale_factor=2, mode="bilinear")),
        (1, 2, 3, 3),
    ),
    "gru": (lambda: nn.GRU(3, 4, bidirectional=True), (3, 2, 3)),
    "lstm": (lambda: nn.LSTM(3, 4), (3, 2, 3)),
    "transformer": (lambda: nn.TransformerEncoderLayer(4, 2, 6, dropout=0.0), (3, 2, 4)),
}


@pytest.mark.sampled(10)
@pytest.mark.parametrize("name", LAYERS)
def test_gradients_match_a_loop(name):
    gw.manual_seed(0)
    layer, x = LAYERS[name][0](), gw.randn(EXAMPLES, *LAYERS[name][1])
    parameters = {key: each.detach() for key, each in layer.named_parameters()}

    def loss(parameters, x):
        y = gw.func.functional_call(layer, parameters, x)
        return weighted([y[0] if isinstance(y, tuple) else y])

    def gradients(loss, x):
        by_name, of_x = gw.func.grad(loss, (0, 1))(parameters, x)
        return [*by_name.values(), of_x]

    expected = looped(lambda x: gradients(loss, x), (0,))(x)
    assert_close(gw.vmap(lambda x: gradients(loss, x))(x), expected)
    of_batch = gradients(lambda *both: gw.vmap(loss, (None, 0))(*both).sum(), x)
    assert_close(of_batch, [*[each.sum(0) for each in expected[:-1]], expected[-1]])
