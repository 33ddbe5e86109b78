"""The transforms as objects: what they draw, and how they combine. Also `make_grid` and `save_image`."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image

import gradwell as gw
from gradwell.vision import transforms as T
from gradwell.vision import utils
from gradwell.vision.transforms import v2
from tests.vision.test_functional import FLOATS, PICTURE, PIXELS

RANDOM = [
    T.RandomCrop(20, padding=1, pad_if_needed=True),
    T.RandomResizedCrop((5, 7)),
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.RandomRotation(30),
    T.RandomAffine(10, (0.1, 0.2), (0.9, 1.1), (1, 2, 3, 4), fill=9),
    T.RandomPerspective(),
    T.ColorJitter(0.3, 0.3, (1, 2), 0.1),
    T.RandomGrayscale(0.5),
    T.RandomInvert(),
    T.RandomPosterize(2),
    T.RandomSolarize(100),
    T.RandomAdjustSharpness(2),
    T.RandomErasing(),
    T.RandAugment(),
    T.TrivialAugmentWide(),
    T.RandomApply([T.Grayscale(3)]),
    T.RandomChoice([T.Pad(1), T.Resize(5)]),
    T.RandomOrder([T.Pad(1), T.CenterCrop(5)]),
]


def draws(make, count=300):
    gw.manual_seed(0)
    return [make() for _ in range(count)]


@pytest.mark.parametrize("transform", RANDOM, ids=lambda each: type(each).__name__)
def test_a_seed_repeats_what_varies(transform, sweep):
    copy = pickle.loads(pickle.dumps(transform))
    for image in [PICTURE, T.PILToTensor()(PICTURE)][: 1 + sweep]:
        first, second = (draws(lambda: np.asarray(each(image)).tobytes(), 30) for each in (transform, copy))  # noqa: B023
        assert first == second and len(set(first)) > 1


def test_a_pipelines_draws_are_the_same_on_any_number_of_threads():
    def crops(threads):
        gw.manual_seed(0)
        change = lambda _: np.array(T.RandomCrop(2)(PICTURE))  # noqa: E731
        return [each.tolist() for each in gw.data.Dataset.range(20).map(change, num_parallel_calls=threads)]

    assert crops(None) == crops(3)


def test_a_crop_can_land_anywhere():
    found = draws(lambda: T.RandomCrop.get_params(PICTURE, (11, 15)))
    assert set(found) == {(top, left, 11, 15) for top in range(3) for left in range(4)}


def test_drawn_rectangles_keep_to_their_ranges():
    large = gw.empty(1, 400, 600)
    top, left, height, width = np.transpose(
        draws(lambda: T.RandomResizedCrop.get_params(large, (0.1, 0.3), (1, 2)))
    )
    assert min(top.min(), left.min(), (400 - top - height).min(), (600 - left - width).min()) >= 0
    for values, ends in (height * width / 240_000, (0.1, 0.3)), (width / height, (1, 2)):
        np.testing.assert_allclose((values.min(), values.max()), ends, rtol=0.04)
    assert T.RandomResizedCrop.get_params(large, (2, 3), (0.5, 1)) == (0, 100, 400, 400)
    covers = draws(lambda: T.RandomErasing.get_params(large, (0.01, 0.02), (2, 2), [0.0])[2:4], 20)
    assert all(abs(height - 2 * width) <= 1 for height, width in covers)


def test_drawn_numbers_fill_their_ranges():
    affine = draws(
        lambda: np.hstack(T.RandomAffine.get_params((-9, 30), (0.1, 0.3), (1, 2), (4, 5), (60, 40)))
    )
    np.testing.assert_allclose(np.min(affine, 0), [-9, -6, -12, 1, 4, 0], atol=0.5)
    np.testing.assert_allclose(np.max(affine, 0), [30, 6, 12, 2, 5, 0], atol=0.5)
    jitter = T.ColorJitter(1.5, (1, 1), hue=0.1)
    assert (jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue) == (
        (0, 2.5),
        None,
        None,
        (-0.1, 0.1),
    )
    assert np.mean(draws(lambda: T.RandomApply([abs], p=0.2)(-1) > 0)) == pytest.approx(0.2, abs=0.07)
    assert set(draws(lambda: T.RandomChoice([str, float, int], p=[1, 0, 3])(1).__class__)) == {str, int}


def test_v2_changes_the_image_in_a_sample_and_nothing_else():
    prepare = v2.Compose(
        [v2.ToImage(), v2.ToDtype(gw.float32, scale=True), v2.CenterCrop((13, 2)), v2.ToTensor()]
    )
    image, label = prepare(PICTURE, gw.tensor(3))
    assert np.array_equal(image, FLOATS[..., 8:10]) and label.dtype is gw.int64
    sample = prepare({"name": "a", "image": PIXELS})
    assert sample["name"] == "a" and np.array_equal(sample["image"], image)
    with pytest.raises(NotImplementedError, match="one image at a time"):
        prepare(PICTURE, PICTURE)


def test_under_capture_a_fixed_transform_runs_and_a_random_one_is_refused():
    prepare, image = gw.nn.Sequential(T.CenterCrop(4), T.Normalize([0.5], [0.25])), gw.tensor(FLOATS)
    np.testing.assert_allclose(gw.function(prepare)(image), FLOATS[:, 4:8, 7:11] * 4 - 2, atol=1e-6)
    with pytest.raises(gw.CaptureError):
        gw.function(lambda x: T.RandomHorizontalFlip()(x))(image)


def test_a_transform_shows_its_settings():
    assert repr(T.Compose([T.RandomApply([T.Resize(4, Image.BICUBIC)], 0.25), T.ToTensor()])).split("\n") == [
        "Compose(",
        "    RandomApply(",
        "        p=0.25",
        "        Resize(size=4, interpolation=bicubic, max_size=None, antialias=True)",
        "    )",
        "    ToTensor()",
        ")",
    ]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: T.RandomHorizontalFlip(50), "probability"),
        (lambda: T.RandomRotation(-5), "degrees"),
        (lambda: T.RandomAffine(0, translate=(5, 5)), "translate"),
        (lambda: T.ColorJitter(hue=0.7), "hue"),
        (lambda: T.GaussianBlur(3, 0), "sigma"),
        (lambda: T.Pad(1, padding_mode="wrap"), "padding_mode"),
        (lambda: T.CenterCrop((3, 8, 8)), "size"),
        (lambda: T.RandomCrop(14)(PICTURE), "doesn't fit"),
    ],
)
def test_a_bad_setting_is_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_a_missing_name_points_to_the_list():
    with pytest.raises(AttributeError, match=r"'AugMix'.*docs/vision.md"):
        T.AugMix  # noqa: B018


def test_a_grid_has_its_images_in_rows():
    images, expected = np.arange(30, dtype=np.float32).reshape(5, 1, 2, 3), np.full((3, 7, 13), -1.0)
    for number, image in enumerate(images):
        top, left = 1 + number // 3 * 3, 1 + number % 3 * 4
        expected[:, top : top + 2, left : left + 3] = image
    assert np.array_equal(utils.make_grid(list(gw.tensor(images)), 3, 1, pad_value=-1), expected)
    for options, second in [
        ({}, images[1] / 29),
        ({"scale_each": True}, images[0] / 5),
        ({"value_range": (7, 9)}, (images[1].clip(7, 9) - 7) / 2),
    ]:
        grid = utils.make_grid(gw.tensor(images), padding=0, normalize=True, **options)
        np.testing.assert_allclose(grid[:1, :, 3:6], second, atol=1e-6)


def test_a_saved_image_has_the_pixels_that_it_came_from():
    utils.save_image(gw.tensor(FLOATS, requires_grad=True), file := io.BytesIO(), "png")
    assert np.array_equal(Image.open(file), PIXELS)


def test_common_slips_get_advice_that_works():
    image = gw.zeros(3, 2, 2, dtype=gw.uint8)
    for transform in T.ToTensor(), T.Normalize(0.5, 0.5):
        with pytest.raises(TypeError, match="ConvertImageDtype"):
            transform(image)
    with pytest.raises(TypeError, match=r"Make one: ToTensor\("):
        T.Compose([T.ToTensor])
