"""The transforms as functions. Tensors are compared with pillow, with NumPy and with PyTorch's operations."""

import colorsys

import numpy as np
import pytest
import torch
from PIL import Image

import gradwell as gw
from gradwell.vision.transforms import InterpolationMode
from gradwell.vision.transforms import functional as F

PIXELS = np.random.default_rng(0).integers(256, size=(13, 18, 3), dtype=np.uint8)
PICTURE = Image.fromarray(PIXELS)
FLOATS = PIXELS.transpose(2, 0, 1) / np.float32(255)
CORNERS = [[0, 0], [18, 0], [18, 13], [0, 13]]
TILTED = [[2.2, 1.1], [15.3, 3.4], [16.1, 10.3], [1.3, 12.2]]


def levels(image):
    """Of either kind, as (H, W, C) from 0 to 255."""
    if isinstance(image, gw.Tensor):
        return image.numpy().transpose(1, 2, 0) * (255.0 if image.is_floating_point() else 1.0)
    return np.atleast_3d(image).astype(float)


def padded(*widths, **options):
    return np.pad(PIXELS, [*widths, (0, 0)], **options)


MOVES = {
    "crop": (lambda x: F.crop(x, 2, 3, 5, 6), PIXELS[2:7, 3:9]),
    "crop outside": (lambda x: F.crop(x, -2, 15, 20, 6), padded((2, 5), (0, 3))[:, 15:]),
    "crop beside": (lambda x: F.crop(x, 20, -9, 3, 4), np.zeros((3, 4, 3))),
    "center": (lambda x: F.center_crop(x, (8, 7)), PIXELS[2:10, 6:13]),
    "center of less": (lambda x: F.center_crop(x, (16, 4)), padded((1, 2), (0, 0))[:, 7:11]),
    "last of ten": (lambda x: F.ten_crop(x, 4)[8], PIXELS[:, ::-1][-4:, -4:]),
    "vflip": (F.vflip, PIXELS[::-1]),
    "pad": (lambda x: F.pad(x, (1, 2, 3, 4)), padded((2, 4), (1, 3))),
    "pad less": (lambda x: F.pad(x, (-1, 2), 0, "edge"), padded((2, 2), (0, 0), mode="edge")[:, 1:-1]),
    "reflect": (lambda x: F.pad(x, 3, 0, "reflect"), padded((3, 3), (3, 3), mode="reflect")),
    "symmetric": (lambda x: F.pad(x, [3], 0, "symmetric"), padded((3, 3), (3, 3), mode="symmetric")),
    "erase": (lambda x: F.erase(x, 0, 14, 13, 4, 0), padded((0, 0), (0, 0)) * (np.arange(18) < 14)[:, None]),
    "half turn": (lambda x: F.rotate(x, 180), PIXELS[::-1, ::-1]),
    "quarter turn": (lambda x: F.rotate(F.crop(x, 0, 0, 12, 18), 90, expand=True), np.rot90(PIXELS[:12])),
    "clockwise": (
        lambda x: F.affine(F.crop(x, 0, 0, 13, 13), 90, (0, 0), 1, 0),
        np.rot90(PIXELS[:, :13], -1),
    ),
    "shift": (lambda x: F.affine(x, 0, (3, -1), 1, 0), padded((0, 1), (3, 0))[1:, :-3]),
    "zoom": (
        lambda x: F.affine(x, 0, (0, 0), 2, 0, center=(0, 0)),
        PIXELS.repeat(2, 0).repeat(2, 1)[:13, :18],
    ),
    "shear": (
        lambda x: F.affine(x, 0, (0, 0), 1, 45, center=(0, 0.5)),
        np.stack([np.pad(row[y:], ((0, y), (0, 0))) for y, row in enumerate(PIXELS)]),
    ),
    "perspective": (
        lambda x: F.perspective(x, CORNERS, np.add(CORNERS, (2, 0))),
        padded((0, 0), (2, 0))[:, :-2],
    ),
}


@pytest.mark.parametrize("name", MOVES)
def test_a_pil_images_pixels_move_exactly(name):
    assert np.array_equal(MOVES[name][0](PICTURE), MOVES[name][1])


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", MOVES)
def test_a_tensors_pixels_move_likewise(name, sweep):
    for planes in [FLOATS, PIXELS.transpose(2, 0, 1)][: 1 + sweep]:
        np.testing.assert_allclose(levels(MOVES[name][0](gw.tensor(planes))), MOVES[name][1], atol=0.01)


# Pillow rounds to bytes, after each pass where it makes two.
LIKE_PILLOW = [
    ("resize", (7,), 1),
    ("resize", ((20, 9),), 1),
    ("resize", ((5, 4), InterpolationMode.NEAREST_EXACT), 0),
    ("rotate", (33, "nearest", True), 0),
    ("affine", (21, (2, -1), 1.2, (10, 5)), 0),
    ("perspective", (CORNERS, TILTED, "nearest"), 0),
    ("adjust_brightness", (1.7,), 1),
    ("adjust_contrast", (0.4,), 1.5),
    ("adjust_saturation", (1.6,), 1.5),
    ("adjust_sharpness", (1.5,), 1.5),
    ("adjust_gamma", (0.7, 0.9), 1),
    ("rgb_to_grayscale", (3,), 0.55),
    ("invert", (), 0),
    ("autocontrast", (), 1),
]


@pytest.mark.sampled(5)
@pytest.mark.parametrize(("name", "arguments", "tolerance"), LIKE_PILLOW)
def test_a_tensor_gives_what_pillow_gives(name, arguments, tolerance):
    found, expected = (getattr(F, name)(each, *arguments) for each in (gw.tensor(FLOATS), PICTURE))
    np.testing.assert_allclose(levels(found), levels(expected), atol=tolerance + 0.001)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("name", "arguments"), [("posterize", (3,)), ("solarize", (99,)), ("equalize", ())])
def test_bytes_give_exactly_what_pillow_gives(name, arguments):
    picture = PICTURE.resize((40, 30), Image.Resampling.BILINEAR)
    found, expected = (getattr(F, name)(each, *arguments) for each in (F.pil_to_tensor(picture), picture))
    assert np.array_equal(levels(found), expected) and expected != picture


def test_hue_turns_as_colorsys_turns_it(sweep):
    hsv = [colorsys.rgb_to_hsv(*each) for each in PIXELS.reshape(-1, 3) / 255]
    expected = np.reshape([colorsys.hsv_to_rgb((h - 0.3) % 1, s, v) for h, s, v in hsv], PIXELS.shape) * 255
    assert abs(levels(F.adjust_hue(PICTURE, -0.3)) - expected).max() < 12  # two of pillow's 256 hues
    assert F.adjust_hue(Image.new("RGBA", (1, 1), (255, 0, 0, 7)), 1 / 3).getpixel((0, 0)) == (0, 255, 0, 7)
    if sweep:
        np.testing.assert_allclose(levels(F.adjust_hue(gw.tensor(FLOATS), -0.3)), expected, atol=0.001)


@pytest.mark.sampled(2)
def test_blur_and_its_gradient_match_a_convolution():
    across, down = (torch.signal.windows.gaussian(size, std=sigma) for size, sigma in [(3, 0.5), (7, 2.0)])
    weight = torch.outer(down / down.sum(), across / across.sum()).expand(3, 1, 7, 3)
    theirs, ours = torch.tensor(FLOATS, requires_grad=True), gw.tensor(FLOATS, requires_grad=True)
    expected = torch.conv2d(torch.nn.functional.pad(theirs, (1, 1, 3, 3), "reflect"), weight, groups=3)
    found = F.gaussian_blur(ours, (3, 7), (0.5, 2))
    expected.sum().backward(), found.sum().backward()
    np.testing.assert_allclose(found.detach().numpy(), expected.detach(), atol=1e-6)
    np.testing.assert_allclose(ours.grad.numpy(), theirs.grad, atol=1e-5)


@pytest.mark.parametrize(
    ("before", "size", "max_size", "after"),
    [((30, 50), 10, None, (10, 16)), ((50, 30), [10], 12, (12, 7)), ((30, 50), None, 20, (12, 20))],
)
def test_one_size_is_the_shorter_side(before, size, max_size, after):
    assert F.resize(Image.new("L", before), size, max_size=max_size).size == after


def test_a_border_has_its_colour_and_keeps_the_mode():
    assert (
        F.pad(PICTURE, 1, (9, 8, 7)).getpixel((0, 0))
        == F.rotate(PICTURE, 45, fill=(9, 8, 7)).getpixel((0, 0))
        == (9, 8, 7)
    )
    for mode in "1", "P", "CMYK", "I;16":
        picture = PICTURE.convert("L").convert("I").convert(mode) if mode == "I;16" else PICTURE.convert(mode)
        wider = F.pad(picture, 2, padding_mode="edge")
        assert wider.mode == mode and F.crop(wider, 2, 2, 13, 18).convert("RGB") == picture.convert("RGB")


def test_conversions_keep_every_value():
    planes = F.to_tensor(PICTURE)
    assert planes.is_contiguous() and np.array_equal(planes, FLOATS) and F.to_pil_image(planes) == PICTURE
    assert np.array_equal(F.to_tensor(PIXELS[..., ::-1]), FLOATS[::-1])
    assert F.to_tensor(Image.new("1", (1, 1), 1)).tolist() == [[[1.0]]]
    assert F.to_tensor(Image.new("I;16", (1, 1), 65535)).tolist() == [[[65535]]]
    assert np.array_equal(F.to_pil_image(np.float32([[-0.1, 0.5, 1.01]])), [[0, 127, 255]])
    assert F.to_pil_image(PIXELS, "HSV").mode == "HSV"


@pytest.mark.sampled(4)
@pytest.mark.parametrize("dtype", [gw.float32, gw.float16, gw.float64, gw.int16, gw.int64], ids=str)
def test_bytes_survive_another_dtype(dtype):
    wide = F.convert_image_dtype(gw.arange(256, dtype=gw.uint8), dtype)
    assert wide[-1].item() == (1 if dtype.is_floating_point else 255 << 8 * dtype.itemsize - 9)
    assert F.convert_image_dtype(wide, gw.uint8).tolist() == list(range(256))


def test_normalize():
    mean, std, planes = np.float32([0.5, 0.4, 0.3]), np.float32([0.2, 0.3, 0.4]), gw.tensor(FLOATS.copy())
    expected = (FLOATS - mean[:, None, None]) / std[:, None, None]
    np.testing.assert_allclose(F.normalize(planes, mean.tolist(), std), expected, rtol=1e-6)
    assert np.array_equal(planes, FLOATS) and F.normalize(planes, mean, std, inplace=True) is planes


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda x: F.normalize(PICTURE, [0], [1]), TypeError, "ToTensor"),
        (lambda x: F.normalize(x[:1], [0] * 3, [1] * 3), RuntimeError, "3 values.*1 channels"),
        (lambda x: F.normalize(x, [0], [0]), ValueError, "zero"),
        (lambda x: F.to_tensor(x), TypeError, "PIL image or an array"),
        (lambda x: F.to_pil_image(x.permute(1, 2, 0)), ValueError, "13.*first in a tensor"),
        (lambda x: F.resize(PIXELS, 4), TypeError, "ndarray"),
        (lambda x: F.resize(x, (4, 4), max_size=9), ValueError, "max_size"),
        (lambda x: F.resize(x, 0), ValueError, "size"),
        (lambda x: F.resize(x, 4, InterpolationMode.BOX), NotImplementedError, "interpolation='box'"),
        (lambda x: F.pad(x, (1, 2, 3)), ValueError, "padding"),
        (lambda x: F.pad(x, 1, (1, 2)), ValueError, "fill"),
        (lambda x: F.five_crop(x, 14), ValueError, "doesn't fit"),
        (lambda x: F.adjust_hue(x, 0.6), ValueError, "hue_factor"),
        (lambda x: F.invert(x[:2]), TypeError, r"\(2, 13, 18\)"),
        (lambda x: F.gaussian_blur(x, 4), ValueError, "odd"),
        (lambda x: F.convert_image_dtype(x, gw.int32), RuntimeError, "coarse"),
    ],
)
def test_mistakes_are_named(call, error, cause):
    with pytest.raises(error, match=cause):
        call(gw.tensor(FLOATS))
