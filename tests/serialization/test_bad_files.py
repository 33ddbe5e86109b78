"""A file that can't be loaded gets a message that names the cause."""

import gzip
import io
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy

import gradwell as gw
from gradwell.serialization import CheckpointError, container
from tests.serialization.test_round_trip import saved

GOOD = saved({"weight": gw.tensor([1.0, 2.0]), "step": 3})


def load(contents):
    return gw.load(io.BytesIO(contents))


def written_by(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def plain(entries, size):
    header = json.dumps({k: dict(zip(("dtype", "shape", "data_offsets"), v)) for k, v in entries.items()})
    return len(header).to_bytes(8, "little") + header.encode() + bytes(size)


def rewritten(change):
    """The good file with another document, under a right checksum."""
    document, arrays = container.unpack(file := io.BytesIO(GOOD), file.read(container.START_BYTES))
    change(document)
    del document["checksum"]
    return b"".join(container.pack(document, arrays))


def test_every_flipped_bit_is_refused():
    for position in range(len(GOOD)):
        for bit in range(8):
            damaged = bytearray(GOOD)
            damaged[position] ^= 1 << bit
            with pytest.raises(CheckpointError, match="damaged"):
                load(bytes(damaged))


def test_every_truncation_is_refused():
    for length in range(1, len(GOOD)):
        with pytest.raises(CheckpointError, match="damaged"):
            load(GOOD[:length])


BAD_FILES = {
    "empty": b"",
    "truncated": GOOD[:-1],
    "appended": GOOD + b"\n",
    "checksum": GOOD[:-1] + b"\x01",
    "zip archive, but not PyTorch's.*arr_0.npy": written_by(lambda file: np.savez(file, np.ones(1))),
    "pickle, but not one that torch.save wrote": pickle.dumps({"epoch": 3}),
    "NumPy": written_by(lambda file: np.save(file, np.ones(1))),
    "gzip": gzip.compress(GOOD, mtime=1),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "web page": b"<!DOCTYPE html><html>Not found</html>",
    "isn't a checkpoint": b"epoch,loss\n1,0.5\n",
    "'w' is uint32": safetensors.numpy.save({"w": np.ones(2, np.uint32)}),
    "overlap": plain({"a": ("U8", [2], [0, 2]), "b": ("U8", [2], [0, 2])}, 2),
    "'a' has 4 bytes for the shape": plain({"a": ("F32", [2], [0, 4])}, 4),
    "'a' has the shape": plain({"a": ("U8", [-2, -2], [0, 4])}, 4),
    "version 2.*Upgrade Gradwell.$": rewritten(lambda document: document.update(version=2)),
    "unknown type 'module'": rewritten(lambda document: document.update(root={"type": "module"})),
    "dtype uint32": rewritten(lambda document: document.update(root={"type": "dtype", "name": "uint32"})),
    "malformed": rewritten(lambda document: document.pop("root")),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_the_message_names_the_file_and_the_cause(tmp_path, cause):
    (tmp_path / "bad.pt").write_bytes(BAD_FILES[cause])
    with pytest.raises(CheckpointError, match=f"bad.pt': .*{cause}"):
        gw.load(tmp_path / "bad.pt")


@pytest.mark.parametrize(
    "change",
    [
        {"offset": 1},
        {"offset": -1},
        {"offset": 0.0},
        {"shape": [3]},
        {"shape": [-1]},
        {"shape": [2**70]},
        {"strides": [2]},
        {"strides": [-1]},
        {"strides": []},
        {"dtype": "float64"},
        {"entry": "absent"},
        {"class": "other"},
        {"requires_grad": "yes"},
    ],
    ids=json.dumps,
)
def test_a_tensor_can_not_reach_outside_its_entry(change):
    with pytest.raises(CheckpointError):
        load(rewritten(lambda document: document["tensors"][0].update(change)))


def test_unknown_fields_are_ignored_so_that_the_format_can_grow():
    def grow(document):
        for each in (document, document["root"], document["tensors"][0]):
            each["note"] = "from a later release"

    assert load(rewritten(grow))["weight"].tolist() == [1, 2]


def test_a_pickle_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    with pytest.raises(CheckpointError, match="pickle"):
        gw.load(io.BytesIO(pickle.dumps(Touch())), weights_only=False)
    assert not (tmp_path / "ran").exists()


def test_a_large_file_of_another_kind_is_refused_unread():
    file = io.BytesIO(b"x" * 10**6)
    with pytest.raises(CheckpointError):
        gw.load(file)
    assert file.tell() < 100


def test_a_missing_file_a_directory_and_a_text_stream(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        gw.load(tmp_path / "absent")
    with pytest.raises((IsADirectoryError, PermissionError)):  # the second on Windows
        gw.load(tmp_path)
    with pytest.raises(TypeError, match="'rb'"):
        gw.load(io.StringIO())
