"""`gradwell export` and `gradwell inspect`."""

import pytest
from click.testing import CliRunner

import gradwell as gw
from gradwell.cli import main
from tests.deploy.gwm.documents import VERSION_1, edited


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), color=True)


def test_inspect_describes_a_model():
    lines = [" ".join(line.split()) for line in run("inspect", VERSION_1).output.splitlines()]
    assert lines[:7] == [
        "inputs", "x float32 (batch, 3)", "steps int64 ()",
        "outputs", "output0 float32 (batch, 4)", "output1 float32 (batch, 3)", "operations",
    ]  # fmt: skip
    assert {"matmul 1", "kernel smooth 1", "while 1", "if 1"} <= set(lines)
    assert lines[-2:] == [
        "weights 24 numbers in 3 tensors, 96 bytes",
        f"file {VERSION_1.stat().st_size:,} bytes",
    ]


def test_names_from_a_file_stay_text(tmp_path):
    def rename(document):
        document["inputs"][0]["name"] = document["kernels"][0]["name"] = "[red]é\x1b[2J\n\ud800"
        document["numbers"][0]["size"] = "\x07"

    (path := tmp_path / "model.pt").write_bytes(edited(VERSION_1.read_bytes(), rename))
    output = run("inspect", path).output
    assert output.count(r"[red]é\x1b[2J\n\ud800") == 2 and r"(\x07, 3)" in output
    assert all(map(str.isprintable, output.splitlines()))


def test_export_fixes_a_size(tmp_path):
    out = tmp_path / "fixed.gwm"
    assert run("export", VERSION_1, out, "--size", "batch=3").exit_code == 0
    fixed, x = gw.deploy.load(out), gw.randn(3, 3)
    assert fixed.inputs[0] == gw.TensorSpec((3, 3), name="x")
    gw.testing.assert_close(fixed(x, 2), gw.deploy.load(VERSION_1)(x, 2))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["export", VERSION_1, "out.txt"], "its suffix must be one of"),
        (["export", VERSION_1, "out.gwm", "--target", "aarch64-linux"], "is for native code"),
        (["export", VERSION_1, "out.so", "--target", "abacus"], "abacus"),
        (
            ["export", VERSION_1, "out.gwm", "--size", "length=3"],
            "no size 'length'. Its named sizes are ['batch']",
        ),
        (["export", VERSION_1, "out.gwm", "--size", "batch=0"], "such as length=128"),
        (["export", VERSION_1, "missing/out.gwm"], "does not exist"),
        (["export", VERSION_1, "out.onnx"], "Error: ONNX can't hold the kernel `smooth`"),
        (["inspect", __file__], "it isn't a saved graph"),
        (["inspect", "missing.gwm"], "does not exist"),
    ],
)
def test_an_error_is_one_line_and_leaves_no_file(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run(*arguments)
    last = result.output.splitlines()[-1]
    assert result.exit_code and last.startswith("Error: ") and words in last
    assert not list(tmp_path.iterdir())
