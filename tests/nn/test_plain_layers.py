"""The layers that neither PyTorch's database nor another test builds."""

import pytest

from tests.nn.twins import check, noise

pytestmark = [pytest.mark.sampled(4), pytest.mark.filterwarnings("ignore")]

PLAIN = [
    ("AlphaDropout", (0.0,), 2),
    ("ChannelShuffle", (2,), 2),
    ("Dropout1d", (1.0,), 1),
    ("Dropout3d", (1.0,), 3),
    ("FeatureAlphaDropout", (0.0,), 2),
    ("Fold", (3, 2), 1),
    ("LazyBatchNorm1d", (), 1),
    ("LazyBatchNorm2d", (), 2),
    ("LazyBatchNorm3d", (), 3),
    ("LazyInstanceNorm1d", (), 1),
    ("LazyInstanceNorm2d", (), 2),
    ("LazyInstanceNorm3d", (), 3),
    ("LazyLinear", (3,), 1),
    ("PixelShuffle", (2,), 2),
    ("PixelUnshuffle", (2,), 2),
    ("SyncBatchNorm", (4,), 2),
    ("Unfold", (2, 1, 1), 2),
    ("Upsample", (None, 1.5, "bilinear", True), 2),
    ("UpsamplingBilinear2d", (7,), 2),
    ("UpsamplingNearest2d", (7,), 2),
]
UNPOOLING = [("MaxUnpool1d", 1), ("MaxUnpool2d", 2), ("MaxUnpool3d", 3)]


@pytest.mark.parametrize(("name", "arguments", "rank"), PLAIN)
def test_a_layer_agrees(name, arguments, rank):
    shape = (2, 4, *[4] * rank)

    def make(m):
        layer = getattr(m.nn, name)(*arguments)
        layer(noise(m, *shape))  # which gives a lazy one its weights
        return layer

    check(make, lambda m, layer, x: layer(x), shape)


@pytest.mark.parametrize(("name", "rank"), UNPOOLING)
def test_unpooling_agrees(name, rank):
    def call(m, layer, x):
        return layer(x, m.arange(x.numel()).view(x.shape) * 2 + 1)

    check(lambda m: getattr(m.nn, name)(2), call, (1, 1, *[2] * rank))
