"""`gradwell demo`, as a user runs it."""

import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

import gradwell as gw
from gradwell.cli import classifier, main
from gradwell.datasets._digits import load_digits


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
    result = CliRunner().invoke(main, ["demo", "--data", "mnist", "--out", str(tmp_path / "out")])
    assert result.exit_code == 2 and re.search("'mnist'.*'digits'", result.output)
    assert not list(tmp_path.iterdir())


def test_version():
    assert CliRunner().invoke(main, ["--version"]).output == f"gradwell {gw.__version__}\n"


def test_a_bad_setting_gets_one_line():
    environment = {**os.environ, "GRADWELL_NUM_THREADS": "many"}
    command = [sys.executable, "-m", "gradwell", "demo"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr == "Error: GRADWELL_NUM_THREADS must be a positive integer, not 'many'.\n"
