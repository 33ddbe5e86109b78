"""`gw.datasets.load`, on local files and from a local server."""

import gzip
import os
import pickle
from dataclasses import replace

import numpy as np
import pytest

import gradwell as gw
from gradwell.data import DataFileError
from gradwell.datasets import DownloadError, catalog, load
from tests.datasets.published import COLOR, GREY, LABELS, NAMES, archive, cifar_files, idx, idx_files, write
from tests.datasets.published import host as host

IMAGES = "train-images-idx3-ubyte.gz"
BATCH = "cifar-10-batches-py/data_batch_2"


def arrays(dataset):
    return next(dataset.batch(10**6).as_numpy_iterator())


def holds(dataset, images, labels):
    found = arrays(dataset)
    assert (found[0].dtype, found[1].dtype) == (np.uint8, np.int64)
    return np.array_equal(found[0], images) and np.array_equal(found[1], labels)


def test_the_digits_need_no_files(tmp_path, host):
    training, test = load("digits", ["train", "test"])
    images, labels = arrays(test)
    assert isinstance(test, gw.data.Dataset) and (len(training), len(test)) == (1437, 360)
    assert images.shape[1:] == (1, 8, 8) and images.max() == 255 and set(labels) == set(range(10))
    assert "Alpaydin" in test.citation and test.class_names[7] == "7"
    assert not host.asked and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("split", "rows"),
    [
        ("train", range(20)),
        ("test", range(20, 30)),
        ("all", range(30)),
        ("train[:10%]", range(2)),
        ("train[12.5%:33%]", range(2, 7)),
        ("train[-25%:]", range(15, 20)),
        ("train[:-5%]", range(19)),
        ("test[3:-2]", range(23, 28)),
        ("test[8:99] + train[ : 1]", [28, 29, 0]),
    ],
)
def test_splits(tmp_path, split, rows):
    write(tmp_path, idx_files())
    assert holds(load("mnist", split, data_dir=tmp_path), GREY[rows, None], LABELS[rows])


def test_slices_by_share_meet_exactly():
    for share in (0, 1, 33, 50, 99.5, 100):
        parts = load("digits", (f"train[:{share}%]", f"train[{share}%:]"))
        assert sum(map(len, parts)) == 1437 and abs(len(parts[0]) - 14.37 * share) <= 0.5


@pytest.mark.parametrize("split", ["validation", "train[5]", "train[::2]", "train[:101%]", "train[:.5]", ""])
def test_a_bad_split_is_refused_before_any_download(split, host):
    with pytest.raises(ValueError, match="split"):
        load("mnist", split)
    assert not host.asked


def test_an_unknown_name_gets_the_known_ones():
    with pytest.raises(ValueError, match=r"'imagenet'.*digits, mnist, fashion_mnist, cifar10, cifar100"):
        load("imagenet")


@pytest.mark.parametrize("name", ["mnist", "Fashion-MNIST", "cifar10", "cifar100"])
def test_files_are_downloaded_once(name, host, tmp_path, capsys):
    images = COLOR if "cifar" in name else GREY[:, None]
    assert holds(load(name, "all"), images, LABELS[: len(images)])
    assert host.asked and "Downloading http://127.0.0.1" in capsys.readouterr().err
    host.asked.clear()
    again = load(name, "all", data_dir=tmp_path / "data", download=False)
    assert holds(again, images, LABELS[: len(images)]) and not host.asked
    assert len(again.class_names) == 10 and again.citation.startswith("@")


@pytest.mark.parametrize("fault", ["cut short", "dropped", "changed", "gone"])
def test_a_broken_download_leaves_nothing(fault, host, tmp_path):
    whole = host.files[IMAGES]
    host.files[IMAGES] = {"changed": b"<html>Sign in</html>", "gone": None}.get(fault, whole[:-100])
    host.withheld = 100 if fault == "dropped" else 0
    cause = {"dropped": "IncompleteRead", "gone": "404"}.get(fault, "checksum")
    with pytest.raises(DownloadError, match=rf"(?s)save it as .*{IMAGES}.*\d/{IMAGES}: .*{cause}"):
        load("mnist")
    assert not [each for each in tmp_path.rglob("*") if each.is_file()]
    host.files[IMAGES], host.withheld = whole, 0
    assert len(load("mnist")) == 20


def test_without_download_the_folder_is_named(host):
    with pytest.raises(FileNotFoundError, match=r"MNIST.raw.*download=True"):
        load("mnist", download=False)
    assert not host.asked


@pytest.mark.parametrize("folder", ["", "FashionMNIST/raw", "fashion_mnist", "fashion-mnist"])
@pytest.mark.parametrize("spelling", ["-idx", ".idx"])
def test_unpacked_idx_files_are_found(tmp_path, host, folder, spelling):
    files = {name[:-3].replace("-idx", spelling): gzip.decompress(each) for name, each in idx_files().items()}
    write(tmp_path / folder, files)
    assert holds(load("fashion_mnist", data_dir=tmp_path), GREY[:20, None], LABELS[:20]) and not host.asked


def test_one_sets_loose_files_are_not_taken_for_the_others(tmp_path):
    write(tmp_path, idx_files(np.resize(np.uint8(catalog.FASHION_MNIST.first_labels["train"]), 30)))
    assert len(load("fashion_mnist", data_dir=tmp_path, download=False)) == 20
    with pytest.raises(FileNotFoundError):
        load("mnist", data_dir=tmp_path, download=False)


def test_debians_package_is_used_where_it_lies(monkeypatch, host, tmp_path):
    packaged = catalog.FASHION_MNIST.packaged
    if not packaged.exists() and not os.environ.get("CI"):
        pytest.skip("Debian's dataset-fashion-mnist isn't installed")
    monkeypatch.setitem(
        catalog.SOURCES, "fashion_mnist", replace(catalog.SOURCES["fashion_mnist"], packaged=packaged)
    )
    _, labels = arrays(test := load("fashion_mnist", "test"))
    assert np.bincount(labels).tolist() == [1000] * 10 and test.class_names[labels[0]] == "Ankle boot"
    assert tuple(labels[:8]) == catalog.FASHION_MNIST.first_labels["test"]
    assert not host.asked and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        (IMAGES, idx_files()[IMAGES][:-20], "cut short"),
        (IMAGES, idx(LABELS[:20]), "not grey images"),
        ("train-labels-idx1-ubyte.gz", idx(LABELS[:19]), "each of 20 images"),
        ("train-labels-idx1-ubyte.gz", idx(LABELS[:20] + 1), "image 7 has the label 10"),
    ],
    ids=range(4),
)
def test_a_damaged_idx_file_is_named(tmp_path, name, contents, cause):
    write(tmp_path, {**idx_files(), name: contents})
    with pytest.raises(DataFileError, match=f"{name}.*{cause}"):
        load("mnist", data_dir=tmp_path)


@pytest.mark.parametrize("form", [2, 4, 5, "tar.gz", "tar"])
def test_cifar_is_read_as_it_lies(tmp_path, host, form):
    files = cifar_files(catalog.CIFAR10, form if isinstance(form, int) else 2)
    if isinstance(form, str):
        files = {
            f"cifar-10-python.{form}": gzip.decompress(archive(files)) if form == "tar" else archive(files)
        }
    write(tmp_path, files)
    dataset = load("cifar10", data_dir=tmp_path)
    assert holds(dataset, COLOR[:10], LABELS[:10]) and dataset.class_names == NAMES and not host.asked


def test_a_batch_that_python_2_pickled(tmp_path):
    """As the published ones are: its strings are bytes, and so is the array's memory."""
    pixels = COLOR[11].tobytes()
    batch = (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00" + pixels + b"tb"
        b"U\x06labels]K\x03au."
    )
    assert pickle.loads(batch, encoding="latin1")["data"].tobytes() == pixels
    write(tmp_path, {**cifar_files(catalog.CIFAR10), "cifar-10-batches-py/test_batch": batch})
    assert holds(load("cifar10", "test", data_dir=tmp_path), COLOR[11:], [3])


def test_nothing_that_a_batch_names_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write(tmp_path, {**cifar_files(catalog.CIFAR10), BATCH: pickle.dumps({"data": MakesAFolder()})})
    with pytest.raises(DataFileError, match=r"data_batch_2.*asks to run \w+.mkdir"):
        load("cifar10", data_dir=tmp_path)
    assert not (tmp_path / "made").exists()


def test_damaged_cifar_files_are_named(tmp_path):
    files = cifar_files(catalog.CIFAR10)
    packed = archive(files)
    for number, (written, cause) in enumerate(
        [
            ({**files, BATCH: files[BATCH][:-40]}, "data_batch_2 is damaged"),
            ({**files, BATCH: pickle.dumps({"data": COLOR, "labels": [1]})}, "data_batch_2.*3,072 bytes"),
            ({**files, BATCH: pickle.dumps({"labels": [1]})}, "data_batch_2.*no entry 'data'"),
            ({"cifar-10-python.tar.gz": packed[:-4]}, "tar.gz is damaged or cut short"),
            ({"cifar-10-python.tar.gz": packed[:5000]}, "tar.gz is damaged or cut short"),
            ({"cifar-10-python.tar.gz": archive({"data_batch_1.bin": b"0"})}, "Python version"),
        ]
    ):
        write(tmp_path / str(number), written)
        with pytest.raises(DataFileError, match=cause):
            load("cifar10", data_dir=tmp_path / str(number))


def test_a_slice_that_ends_before_it_starts_is_refused():
    with pytest.raises(ValueError, match="after its end"):
        gw.datasets.load("digits", split="train[50%:10%]")
