"""PyTorch's own files load without PyTorch, and without running anything."""

import argparse
import io
import pickle
import random
import zipfile
from collections import Counter, OrderedDict

import pytest
import torch

import gradwell as gw
from gradwell.core.dtypes import DTYPES
from gradwell.serialization import CheckpointError, safe_globals

both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def saved(value, zipped=True, **options):
    file = io.BytesIO()
    torch.save(value, file, _use_new_zipfile_serialization=zipped, **options)
    return file.getvalue()


def load(contents, **options):
    return gw.load(io.BytesIO(contents), **options)


def repacked(contents, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(contents)) as old, zipfile.ZipFile(file, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return file.getvalue()


def with_pickle(change, value):
    return repacked(saved(value), lambda name, data: change(data) if name.endswith(".pkl") else data)


def facts(t):
    values = None if t.is_meta else t.tolist()
    return type(t).__name__, str(t.dtype).split(".")[1], tuple(t.shape), t.stride(), t.requires_grad, values


@both_formats
@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_keep_their_dtypes_layouts_and_sharing(zipped, protocol):
    base = torch.arange(24.0).view(2, 3, 4)
    theirs = [base, base[1, :, 1:].T, base[0, 0, 0], base[2:], base[0, 0].expand(3, 4), torch.empty(0, 2)]
    theirs += [torch.nn.Parameter(torch.ones(2)), torch.ones(1, requires_grad=True)]
    theirs += [torch.empty(2, 3, device="meta"), *(torch.arange(3).to(getattr(torch, n)) for n in DTYPES)]
    ours = load(saved(theirs, zipped, pickle_protocol=protocol))
    assert list(map(facts, ours)) == list(map(facts, theirs))
    ours[0].numpy()[1, 0, 1] = -1
    assert ours[1].tolist()[0][0] == -1


@both_formats
def test_plain_values_and_attributes(zipped):
    plain = [None, 10**30, "naïve", b"\x00\xff", b"", 1j, {1}, frozenset({2}), (1, [2.5]), Counter(a=2)]
    noted, parameter = torch.ones(1), torch.nn.Parameter(torch.ones(1))
    noted.note = parameter.note = "kept"
    special = [torch.Size([2]), torch.float64, torch.device("cpu")]
    loaded = load(saved([plain, special, noted, parameter], zipped))
    assert loaded[:2] == [plain, [gw.Size([2]), gw.float64, gw.device("cpu")]]
    assert loaded[2].note == loaded[3].note == "kept"


@both_formats
def test_a_state_dict_loads_into_the_same_model(zipped):
    theirs, ours = (m.nn.Sequential(m.nn.Linear(2, 3), m.nn.BatchNorm1d(3)) for m in (torch, gw))
    state = load(saved(theirs.state_dict(), zipped))
    assert type(state) is OrderedDict and state._metadata == theirs.state_dict()._metadata
    ours.load_state_dict(state)
    assert ours[0].weight.tolist() == theirs[0].weight.tolist()


def test_a_file_from_a_gpu_needs_map_location():
    file = with_pickle(lambda data: data.replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:1"), torch.ones(2))
    with pytest.raises(CheckpointError, match=r"'cuda:1'.*map_location='cpu'"):
        load(file)
    for location in ("cpu", {"cuda:1": "cpu"}, lambda storage, _: storage):
        assert load(file, map_location=location).tolist() == [1, 1]
    assert load(file, map_location="meta").is_meta


def test_archives_that_are_compressed_or_have_no_checksums(tmp_path):
    (tmp_path / "file").write_bytes(repacked(saved(torch.ones(99)), compression=zipfile.ZIP_DEFLATED))
    assert gw.load(tmp_path / "file", mmap=True).tolist() == [1] * 99
    torch.serialization.set_crc32_options(False)
    try:
        assert load(saved(torch.ones(2))).tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)


@both_formats
def test_code_is_refused_by_name_and_not_run(tmp_path, zipped):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with pytest.raises(pickle.UnpicklingError, match=r"io\.open"):
        load(saved({"weight": torch.ones(1), "extra": Touch()}, zipped), weights_only=False)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (torch.nn.ReLU(), "torch.nn.modules.activation.ReLU"),
        (argparse.Namespace(), "argparse.Namespace"),
        (torch.ones(1).to_sparse(), "_rebuild_sparse_tensor"),
        (torch.ones(1).to(torch.uint32), "dtype uint32"),
        (torch.ones(1).untyped_storage(), "storage without a tensor"),
        (torch._neg_view(torch.ones(1)), "negated"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_else_a_file_asks_for_is_named(value, name):
    with pytest.raises(CheckpointError, match=name):
        load(saved(value))


def test_a_listed_class_is_rebuilt():
    with safe_globals([argparse.Namespace]):
        assert load(saved(argparse.Namespace(rate=0.1))) == argparse.Namespace(rate=0.1)


@pytest.mark.parametrize("value", [torch.ones(1), torch.float32], ids=["tensor", "dtype"])
def test_a_file_can_not_set_the_fields_of_a_tensor_or_a_dtype(value):
    state = pickle.dumps((None, {"_address": 8}), 2)[2:-1]
    with pytest.raises(CheckpointError, match="sets the state"):
        load(with_pickle(lambda data: data[:-1] + state + pickle.BUILD + pickle.STOP, value))


def test_a_tensor_can_not_reach_outside_its_storage():
    with pytest.raises(CheckpointError, match="doesn't lie within"):
        load(with_pickle(lambda data: data.replace(b"K\x07\x85", b"K\x08\x85"), torch.ones(7)))


@both_formats
def test_every_truncation_is_refused(zipped):
    contents = saved({"w": torch.ones(3)}, zipped)
    for length in range(1, len(contents)):
        with pytest.raises(CheckpointError):
            load(contents[:length])


@both_formats
def test_a_file_that_was_copied_as_text_is_refused(zipped):
    contents = saved({"w": torch.arange(20)}, zipped)
    for mangled in (contents.replace(b"\n", b"\r\n"), contents.decode("latin-1").encode("utf-8-sig")):
        with pytest.raises(CheckpointError, match=r"damaged|asks for"):
            load(mangled)


def test_a_damaged_archive_is_refused_or_gives_the_same_values(tmp_path):
    contents, choose = saved({"w": torch.arange(3.0)}), random.Random(0)
    for _ in range(400):
        damaged = bytearray(contents)
        damaged[choose.randrange(len(damaged))] ^= 1 << choose.randrange(8)
        (tmp_path / "file").write_bytes(damaged)
        try:
            loaded = gw.load(tmp_path / "file")
        except CheckpointError:
            continue
        assert loaded["w"].tolist() == [0, 1, 2]
