import datetime
import gzip
import itertools
import pickle
import struct
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import gradwell as gw
from gradwell import data
from gradwell.data import DataFileError, FixedLenFeature, VarLenFeature
from tests.data.chains import plain
from tests.data.stored_pipeline import FILES
from tests.data.test_resuming import resumed

# TensorFlow 2.22's `TFRecordWriter` wrote these into `files`, once plainly and once with gzip.
EXAMPLES = [
    {"id": [7], "name": ["côte".encode()], "scores": [0.5, -2.0], "tokens": [1, -1, 2**62]},
    {"id": [-8], "name": [b""], "scores": [1.25, 3.0], "tokens": []},
    {"id": [9], "name": [b"a\0"], "scores": [0.0, 8.0]},
]


def stopping_at_each(dataset):
    iterator, seen = iter(dataset), []
    while element := list(itertools.islice(iterator := resumed(dataset, iterator.state_dict()), 1)):
        seen += element
    return plain(seen)


def written(path, contents):
    path.write_bytes(contents)
    return path


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_lines(tmp_path, encoding, compress):
    path = written(tmp_path / "a[1].txt", compress("é\r\n\n b \rlast".encode(encoding)))
    dataset = data.read_text_lines([path, path], encoding=encoding.removesuffix("-sig"))
    assert list(dataset) == stopping_at_each(dataset) == ["é", "", " b ", "last"] * 2


def test_text_files_in_turn_and_bad_ones(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(f"{name}1\n{name}2\n")
    names = data.Dataset.list_files(tmp_path / "*.txt", shuffle=False)
    assert stopping_at_each(data.TextLineDataset(names, num_parallel_reads=2)) == ["a1", "b1", "a2", "b2"]
    with pytest.raises(DataFileError, match=r"bad, line 3: this isn't utf-8 text .*0xe9"):
        list(data.read_text_lines(written(tmp_path / "bad", b"a\nb\ncaf\xe9\n")))
    with pytest.raises(FileNotFoundError, match="absent"):
        data.read_text_lines(tmp_path / "absent")


def test_npy_and_npz(tmp_path):
    values = np.asfortranarray(np.arange(6, dtype=">f4").reshape(3, 2))
    np.save(tmp_path / "a.npy", values)
    dataset = pickle.loads(pickle.dumps(data.read_npy(tmp_path / "a.npy")))
    assert plain(dataset) == plain(dataset.batch(2).unbatch()) == values.tolist()
    np.save(tmp_path / "b.npy", np.array([(1, "x"), (2, "y")], [("n", "u2"), ("s", "U1")]))
    assert plain(data.read_npy(tmp_path / "b.npy").batch(2)) == [{"n": [1, 2], "s": ["x", "y"]}]
    np.savez_compressed(tmp_path / "c.npz", x=values, y=["a", "b", "c"], other=[1])
    assert plain(data.read_npz(tmp_path / "c.npz", "y", columns=["x"]).skip(2)) == [({"x": [4, 5]}, "c")]

    np.save(tmp_path / "objects.npy", np.array([{}], object))
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    for name in ("a.npy", "c.npz"):
        written(tmp_path / f"short{name[1:]}", (tmp_path / name).read_bytes()[:-4])
    refusals = {
        "objects.npy": "Python objects",
        "objects.npz": "Python objects",
        "short.npy": "cut short",
        "short.npz": "zip",
        "c.npz": r"differ in length \(x \(3, 2\), y \(3,\), other \(1,\)",
    }
    for name, words in refusals.items():
        with pytest.raises(DataFileError, match=f"{name}: .*{words}"):
            getattr(data, f"read_{name[-3:]}")(tmp_path / name)
    with pytest.raises(DataFileError, match="Use read_npz"):
        data.read_npy(tmp_path / "c.npz")


def test_idx(tmp_path):
    contents = struct.pack(">4B2I4h", 0, 0, 0x0B, 2, 2, 2, 1, -2, 300, 4)
    labels = written(tmp_path / "labels.gz", gzip.compress(struct.pack(">4BI2B", 0, 0, 8, 1, 2, 7, 9)))
    path = written(tmp_path / "values", contents)
    assert data.load_idx(path).dtype == np.int16 and data.load_idx(labels).flags.writeable
    assert plain(data.read_idx(path, labels)) == [([1, -2], 7), ([300, 4], 9)]
    assert next(iter(data.read_idx(path, labels)))[1].dtype is gw.int64
    huge = struct.pack(">4B2I", 0, 0, 8, 2, 2**31, 2**31)
    damaged = {
        contents[:-1]: "cut short after 7",
        contents + b"\0": "has more",
        contents[:6]: "inside its header",
        huge: "cut short after 0",
        b"<html>": "isn't an IDX file",
        gzip.compress(contents)[:-8] + bytes(8): "compressed data is damaged",
    }
    for each, words in damaged.items():
        with pytest.raises(DataFileError, match=f"bad: .*{words}"):
            data.load_idx(written(tmp_path / "bad", each))
    with pytest.raises(DataFileError, match=r"has 1 rows, and .* has 2 labels"):
        data.read_idx(written(tmp_path / "one", struct.pack(">4BIB", 0, 0, 8, 1, 1, 0)), labels)


@pytest.mark.parametrize("name", ["examples.tfrecord", "examples.tfrecord.gz"])
def test_tfrecord_files_that_tensorflow_wrote(name):
    assert stopping_at_each(data.read_tfrecord(FILES / name)) == EXAMPLES
    assert plain(data.TFRecordDataset(FILES / name).map(data.parse_example)) == EXAMPLES
    features = {
        "id": FixedLenFeature([], gw.int64),
        "name": FixedLenFeature([], str),
        "scores": FixedLenFeature([2, 1], gw.float32),
        "tokens": VarLenFeature(gw.int64),
        "weight": FixedLenFeature([], gw.float32, default_value=1),
    }
    ((batch, labels),) = plain(data.read_tfrecord(FILES / name, features, label="id").padded_batch(3))
    assert labels == [7, -8, 9] and batch["name"] == ["côte", "", "a\0"] and batch["weight"] == [1, 1, 1]
    assert batch["tokens"] == [[1, -1, 2**62], [0, 0, 0], [0, 0, 0]] and batch["scores"][2] == [[0], [8]]


def test_any_damage_to_a_tfrecord_file_is_found(tmp_path):
    contents = (FILES / "examples.tfrecord").read_bytes()
    ends = list(
        itertools.accumulate(16 + len(each) for each in data.TFRecordDataset(FILES / "examples.tfrecord"))
    )
    for place in range(1, len(contents)):
        flipped = contents[:place] + bytes([contents[place] ^ 4]) + contents[place + 1 :]
        record = 1 + sum(end <= place for end in ends)
        for damaged in [flipped] if place in ends else [flipped, contents[:place]]:
            with pytest.raises(DataFileError, match=f"bad, record {record}: .*(checksum|cut short)"):
                list(data.TFRecordDataset(written(tmp_path / "bad", damaged)))


def test_features_that_dont_fit_are_named():
    for feature, words in (
        (FixedLenFeature([3], gw.int64), "record 2: the feature 'tokens' has 0 values"),
        (VarLenFeature(gw.float32), "record 1: the feature 'tokens' is a int64_list"),
    ):
        with pytest.raises(DataFileError, match=words):
            list(data.read_tfrecord(FILES / "examples.tfrecord", {"tokens": feature}))
    with pytest.raises(DataFileError, match="record 1: it has no feature 'age'"):
        list(data.read_tfrecord(FILES / "examples.tfrecord", {"age": FixedLenFeature([], gw.int64)}))
    for record in (b"\x12\x00", b"\xff"):  # the first is a SequenceExample's
        with pytest.raises(ValueError, match="isn't an Example"):
            data.parse_example(record)


def test_parquet(tmp_path):
    count, path = 7, tmp_path / "table.parquet"
    table = {
        " ID": pa.array(range(count), pa.uint32()),
        "score": pa.array([0.5, None] * 3 + [1], pa.float32()),
        "tokens": [[*range(x % 3)] for x in range(count)],
        "grid": [[[x, 1], [2, 3]] for x in range(count)],
        "image": [{"bytes": b"\0%d" % x, "path": None} for x in range(count)],
        "day": [datetime.date(2024, 1, 1 + x) for x in range(count)],
        "Kind": pa.array([*"abababa"]).dictionary_encode(),
    }
    pq.write_table(pa.table(table), path, row_group_size=3)
    dataset = data.read_parquet(path, label="Kind", defaults={"score": -1})
    rows = stopping_at_each(dataset)
    assert len(dataset) == count and [features["ID"] for features, _ in rows] == [*range(count)]
    last = {"ID": 5, "score": -1, "tokens": [0, 1], "grid": [[5, 1], [2, 3]], "day": "2024-01-06"}
    assert rows[5] == ({**last, "image": {"bytes": b"\x005", "path": ""}}, "b")
    assert plain(dataset.padded_batch(3))[1][0]["tokens"] == [[0, 0], [0, 0], [0, 1]]
    batches = data.read_parquet(path, columns=["Id", "grid"]).batch(4, drop_remainder=True)
    assert plain(batches) == [{"Id": [0, 1, 2, 3], "grid": table["grid"][:4]}]
    with pytest.raises(ValueError, match="padded_batch"):
        list(dataset.batch(2))


def test_parquet_files_that_cant_be_read_whole(tmp_path):
    path, other = tmp_path / "a.parquet", tmp_path / "b.parquet"
    pq.write_table(pa.table({"n": [1, 2, None], "lists": [[1], [2, 3], [None]]}), path, row_group_size=2)
    for name in ("n", "lists"):
        with pytest.raises(DataFileError, match=rf"a\.parquet, row 3: '{name}' has no value"):
            list(data.read_parquet(path, columns=[name]))
    pq.write_table(pa.table({"n": [1.5]}), other)
    with pytest.raises(DataFileError, match=r"b\.parquet: 'n' is double"):
        data.read_parquet([path, other], columns=["n"])
    with pytest.raises(DataFileError, match="bad: this is damaged, or isn't Parquet"):
        data.read_parquet(written(tmp_path / "bad", path.read_bytes()[:-10]))


def test_a_column_that_is_only_in_folder_names_gets_a_warning(tmp_path):
    for year in (2023, 2024):
        (folder := tmp_path / f"run=1/year={year}").mkdir(parents=True)
        pq.write_table(pa.table({"n": [year % 10]}), folder / "part.parquet")
    with pytest.warns(UserWarning, match=r"\['year'\] are only in the names of folders"):
        assert plain(data.read_parquet(tmp_path / "**/*.parquet")) == [{"n": 3}, {"n": 4}]


def test_images_of_every_kind_decode_as_they_look(tmp_path):
    grey = np.array([[0, 50, 100], [150, 200, 255]], np.uint8)
    image = Image.fromarray(grey)
    see_through = image.convert("RGBA")
    see_through.putpixel((2, 1), (9, 9, 9, 0))
    turned, exif = image.transpose(Image.Transpose.ROTATE_90), Image.Exif()
    exif[0x0112] = 6
    turned.save(tmp_path / "turned.png", exif=exif)
    kinds = {
        "grey.PNG": image,
        "palette.gif": image.convert("P"),
        "alpha.png": see_through,
        "grey alpha.png": see_through.convert("LA"),
        "cmyk.tif": image.convert("CMYK"),
        "deep.png": Image.fromarray(grey.astype(np.uint16) * 257),
    }
    for name, each in kinds.items():
        each.save(tmp_path / name)
    for name in [*kinds, "turned.png"]:
        assert data.decode_image(tmp_path / name).tolist() == [grey.tolist()] * 3, name
        assert data.decode_image((tmp_path / name).read_bytes(), mode="L").tolist() == [grey.tolist()], name
    assert data.open_image(tmp_path / "alpha.png", "RGBA").getpixel((2, 1)) == (9, 9, 9, 0)


def test_an_image_folder(tmp_path):
    names = ["cats/b.JPG", "cats/deep/a.png", "dogs/a.jpeg"]
    for place, name in enumerate([*names, "cats/.hidden.png", ".thumbnails/a.png", "__MACOSX/a.png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (8 + place, 8), (100 * place,) * 3).save(tmp_path / name)
    for stray in ("Thumbs.db", "cats/Thumbs.db", "cats/._b.JPG", "dogs/notes.txt"):
        (tmp_path / stray).write_bytes(b"stray")
    assert data.list_images(tmp_path) == (
        [str(tmp_path / name) for name in names],
        [0, 0, 1],
        ["cats", "dogs"],
    )
    assert data.list_images(tmp_path, ["dogs", "mice", "cats"]).labels == [0, 2, 2]
    dataset = data.read_image_folder(tmp_path, size=(4, 6))
    ((images, labels),) = dataset.batch(3).as_numpy_iterator()
    assert images.shape == (3, 3, 4, 6) and images[:, 0, 0, 0].tolist() == [0, 100, 200]
    assert labels.tolist() == [0, 0, 1] and dataset.class_names == ["cats", "dogs"]
    assert sorted(stopping_at_each(dataset.shuffle(3))) == plain(dataset)
    with pytest.raises(ValueError, match="one `size`"):
        list(data.read_image_folder(tmp_path).batch(3))

    whole = (tmp_path / names[2]).read_bytes()
    for contents, words in ((whole[:-20], "(truncated|damaged)"), (b"", "empty"), (b"<html>", "format")):
        written(tmp_path / names[2], contents)
        with pytest.raises(DataFileError, match=rf"a\.jpeg can't be read as an image: .*{words}"):
            list(dataset)
    (tmp_path / "dogs/phone.HEIC").touch()
    with pytest.warns(UserWarning, match=r"Left out 1 .*phone\.HEIC"):
        data.list_images(tmp_path)
    Image.new("L", (2, 2)).save(tmp_path / "cats/download", "JPEG")
    with pytest.warns(UserWarning, match="Left out") as warnings:
        data.list_images(tmp_path)
    assert "download, which has no picture's suffix" in str(warnings[1].message)
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/IMG_1.HEIC").touch()
    with pytest.raises(FileNotFoundError, match=r"IMG_1\.HEIC is in a format that isn't read. Convert"):
        data.list_images(tmp_path)
    (tmp_path / "logs/IMG_1.HEIC").unlink()
    with pytest.raises(FileNotFoundError, match="logs has no image"):
        data.list_images(tmp_path)
    with pytest.raises(FileNotFoundError, match="no subfolder for each class"):
        data.list_images(tmp_path / "dogs")


def test_each_reader_loads_only_its_own_extra():
    code = """if True:
        import sys, gradwell as gw
        gw.data.Dataset, gw.data.read_idx, gw.data.read_npy, gw.data.read_text_lines
        assert "PIL" not in sys.modules
        gw.data.list_images
        assert not {"pyarrow", "google.protobuf", "google_crc32c"} & set(sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0
