"""`gradwell demo`, as a user runs it."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import gradwell as gw
from gradwell.cli import classifier, convnet, demo_data, main, predictions
from gradwell.datasets._digits import load_digits
from tests.datasets.published import host as host
from tests.datasets.published import write
from tests.summary.logs import values_in


def test_the_demo_learns_and_saves_the_weights_that_it_scored(tmp_path):
    out = tmp_path / "[bold]new :smile:" / "folder"
    command = [sys.executable, "-m", "gradwell", "demo", "--out", out]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    *_, where, last = done.stdout.splitlines()
    assert re.fullmatch(r"test accuracy: \d\.\d{4}", last) and float(last.split()[-1]) >= 0.97
    assert where == f"weights: {out / 'digits.safetensors'}"
    assert "\x1b" not in done.stdout and not done.stderr

    model = classifier.make_model()
    model.load_state_dict(gw.load(out / "digits.safetensors"))
    assert last.endswith(f"{classifier.accuracy(model, *load_digits()[1]):.4f}")

    (logs,) = (out / "logs").iterdir()
    logged = {each.tag: each for each in values_in(logs)}
    assert last.endswith(f"{logged['test/accuracy'].simple_value:.4f}") and "parameters/0.weight" in logged
    assert logged["predictions"].image.width == Image.open(out / "predictions.png").width


def test_without_extras_the_demo_says_what_it_left_out(tmp_path):
    lacking = (
        "import sys; sys.modules.update(dict.fromkeys(['PIL', 'tensorboard', 'pooch', 'pyarrow', 'google']))"
    )
    command = [
        sys.executable,
        "-c",
        f"{lacking}; from gradwell.cli import main; main()",
        "demo",
        "--epochs=1",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert re.search(r"(?s)logs: left out.*\[tensorboard\].*predictions: left out.*\[data\]", done.stdout)
    assert re.search(r"\ntest accuracy: 0\.[89]\d{3}\n$", done.stdout) and not done.stderr
    assert os.listdir(tmp_path / "gradwell-demo") == ["digits.safetensors"]


def draw(folder, shades, count):
    """Dark and light pictures, of mixed sizes, modes and formats."""
    forms = [("RGB", "JPG"), ("L", "png"), ("P", "gif"), ("RGBA", "png"), ("CMYK", "jpeg")]
    for name, shade in shades.items():
        write(folder / name, {"Thumbs.db": b"0"})
        for number in range(count):
            mode, suffix = forms[number % 5]
            pixels = np.random.default_rng(number).integers(60, size=(9 + number, 40 - number, 3)) + shade
            Image.fromarray(np.uint8(pixels)).convert(mode).save(folder / name / f"{number}.{suffix}")


@pytest.mark.filterwarnings("error::UserWarning")  # such as that of a step that is captured again and again
def test_a_folder_is_learnt(tmp_path):
    draw(tmp_path, {"[red]dark": 0, "très clair": 190}, 10)
    (tmp_path / "results").mkdir()
    options = ["--data", str(tmp_path), "--out", str(tmp_path / "results"), "--epochs", "12"]
    result = CliRunner().invoke(main, ["demo", *options], catch_exceptions=False)
    assert "16 images to train on, 4 held out" in result.output
    assert result.output.endswith("test accuracy: 1.0000\n")
    assert json.loads((tmp_path / "results/pictures.classes.json").read_text()) == ["[red]dark", "très clair"]
    weights = gw.load(tmp_path / "results/pictures.safetensors")
    assert not any(convnet.make_model(3, 32, 32, 2).load_state_dict(weights))


@pytest.mark.parametrize(
    ("layout", "counts"),
    [
        ({"Train/a": 3, "Train/b": 3, "test/b": 2}, (6, [1, 1])),
        ({"train/a": 3, "train/b": 3, "val/a": 1, "test": 4}, (6, [0])),
        ({"train/a": 3, "train/b": 1}, (3, [0])),
        ({"train": 7, "bus": 2}, (6, [0, 1, 1])),
    ],
)
def test_what_is_trained_and_tested_on(tmp_path, layout, counts):
    for name, count in layout.items():
        draw(tmp_path, {name: 0}, count)
    task = demo_data.from_folder(tmp_path, tmp_path / "out")
    assert (len(task.training.images), task.test.labels.tolist()) == counts


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ({"": 3}, "subfolder of pictures for each class.*none"),
        ({"a": 3}, "only a/"),
        ({"a": 3, "b": 0}, "b has no pictures"),
        ({"a": 1, "b": 1}, "none to test on"),
        ({"train/a": 1, "train/b": 1, "test/c": 1}, "the class 'c'"),
        ({"a": 2, "b": 2, "b/cut.jpg": None}, "cut.jpg can't be read"),
    ],
)
def test_a_folder_that_cannot_be_learnt_gets_its_cause(tmp_path, layout, cause):
    for name, count in layout.items():
        write(tmp_path, {name: b"\xff\xd8\xff"}) if count is None else draw(tmp_path, {name: 0}, count)
    result = CliRunner().invoke(main, ["demo", "--data", str(tmp_path), "--out", str(tmp_path / "out")])
    assert result.exit_code == 1 and re.fullmatch(f"Error: .*{cause}.*\n", result.output)


def test_captions_are_in_letters_that_the_font_has():
    names = ["très\nclair", "猫", "W" * 40]
    assert [predictions._caption(names, label, "is ") for label in range(3)] == [
        "is tres clair",
        "is class 1",
        "is WWWWWWW...",
    ]


def test_a_standard_dataset_is_fetched_or_the_failure_explained(host, tmp_path):
    task = demo_data.standard("cifar10")
    assert (task.training.images.shape, len(task.test.labels), len(task.classes)) == ((10, 3, 32, 32), 2, 10)
    host.files.clear()
    result = CliRunner().invoke(main, ["demo", "--data", "MNIST", "--out", str(tmp_path / "out")])
    assert result.exit_code == 1 and "Error: Can't download train-images" in result.output


def test_no_test_image_is_trained_on():
    training, test = ({image.tobytes() for image in part.images.numpy()} for part in load_digits())
    assert (len(training), len(test)) == (1437, 360) and not training & test


@pytest.mark.parametrize("out", ["file", "file/inside", "taken"])
def test_an_unusable_folder_is_refused_before_training(tmp_path, out):
    (tmp_path / "file").touch()
    (tmp_path / "taken" / "digits.safetensors").mkdir(parents=True)
    result = CliRunner().invoke(main, ["demo", "--out", str(tmp_path / out)])
    assert result.exit_code and "--out" in result.output and "epoch" not in result.output


def test_other_data_is_refused_and_nothing_is_made(tmp_path):
    result = CliRunner().invoke(main, ["demo", "--data", "cats", "--out", str(tmp_path / "out")])
    assert result.exit_code == 2 and re.search("'cats'.*folder.*digits, mnist", result.output)
    assert not list(tmp_path.iterdir())


def test_version():
    assert CliRunner().invoke(main, ["--version"]).output == f"gradwell {gw.__version__}\n"


def test_a_bad_setting_gets_one_line():
    environment = {**os.environ, "GRADWELL_NUM_THREADS": "many"}
    command = [sys.executable, "-m", "gradwell", "demo"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == "Error: GRADWELL_NUM_THREADS must be a positive integer, not 'many'.\n"
