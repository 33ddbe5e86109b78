"""`gw.vision.datasets`: torchvision's folders and attributes."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import gradwell as gw
from gradwell.vision import datasets, transforms
from tests.datasets.published import COLOR, GREY, LABELS, NAMES, idx_files, write
from tests.datasets.published import host as host


def test_mnist_downloads_both_splits_into_torchvisions_folder(tmp_path, host):
    with pytest.raises(RuntimeError, match=r"Dataset not found.*MNIST.raw.*download=True"):
        datasets.MNIST(tmp_path)
    training = datasets.MNIST(str(tmp_path), download=True)
    assert {each.name for each in (tmp_path / "MNIST" / "raw").iterdir()} == {*idx_files()}
    assert training.data.dtype is gw.uint8 and np.array_equal(training.data, GREY[:20])
    assert training.targets.dtype is gw.int64 and training.class_to_idx["3 - three"] == 3
    host.asked.clear()
    test = datasets.MNIST(tmp_path, train=False, target_transform=str, download=True)
    image, label = test[1]
    assert (image.mode, label) == ("L", str(LABELS[21])) and np.array_equal(image, GREY[21])
    assert not host.asked and "MNIST of 10 examples" in repr(test)


def test_programs_can_replace_the_data_and_the_transform(tmp_path):
    dataset = datasets.FashionMNIST(tmp_path, download=True)
    dataset.data, dataset.targets, dataset.transform = dataset.data[5:8], [4, 5, 6], transforms.ToTensor()
    images, labels = next(iter(gw.utils.data.DataLoader(pickle.loads(pickle.dumps(dataset)), 8)))
    assert labels.tolist() == [4, 5, 6] and np.array_equal(images[:, 0], GREY[5:8] / np.float32(255))


def test_a_packaged_copy_takes_the_place_of_a_download(tmp_path, host, monkeypatch):
    write(tmp_path / "packaged", idx_files())
    source = replace(datasets.FashionMNIST._source, packaged=tmp_path / "packaged")
    monkeypatch.setattr(datasets.FashionMNIST, "_source", source)
    datasets.FashionMNIST(tmp_path, download=True)
    assert len(datasets.FashionMNIST(tmp_path, train=False)) == 10 and not host.asked


@pytest.mark.parametrize("kind", [datasets.CIFAR10, datasets.CIFAR100])
def test_cifar(kind, tmp_path):
    training, test = kind(tmp_path, download=True), kind(tmp_path, train=False)
    assert np.array_equal(training.data, COLOR[:10].transpose(0, 2, 3, 1)) and training.classes == NAMES
    assert test.targets == LABELS[10:12].tolist() and type(test[0][1]) is int
    assert np.array_equal(test[1][0], COLOR[11].transpose(1, 2, 0)) and (tmp_path / kind.base_folder).is_dir()


def test_a_folder_as_people_keep_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    strays = [
        "cats/Thumbs.db",
        "cats/._a.jpg",
        ".ipynb_checkpoints/a.png",
        "__MACOSX/cats/a.jpg",
        "notes.txt",
    ]
    write(tmp_path / "pets", dict.fromkeys([*strays, "dogs/more/x.heic"], b"0"))
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("CMYK", (8, 4), (0, 0, 0, 0)).save("pets/cats/B.JPG", exif=turned)
    Image.new("RGBA", (3, 5)).save("pets/cats/a.png")
    Image.new("L", (2, 2), 255).convert("P").save("pets/dogs/more/c.gif")
    with pytest.warns(UserWarning, match="x.heic"):
        folder = datasets.ImageFolder("pets")
    names = [("pets/cats/B.JPG", 0), ("pets/cats/a.png", 0), ("pets/dogs/more/c.gif", 1)]
    assert [(path.replace("\\", "/"), label) for path, label in folder.imgs] == names
    assert folder.class_to_idx == {"cats": 0, "dogs": 1} and folder.targets == [0, 0, 1]
    assert [(each.mode, each.size, np.min(each)) for each, _ in folder] == [
        ("RGB", size, 255) for size in [(4, 8), (3, 5), (2, 2)]
    ]


def test_a_folder_of_other_files_and_its_faults(tmp_path):
    with pytest.raises(FileNotFoundError, match="no subfolder"):
        datasets.ImageFolder(tmp_path)
    write(tmp_path, {"a/1.TXT": b"one", "b/2.txt": b"two", "b/3.png": b"three"})
    assert [*datasets.DatasetFolder(tmp_path, len, ".txt").targets] == [0, 1]
    with pytest.raises(FileNotFoundError, match=r"\['a'\].*allow_empty"):
        datasets.ImageFolder(tmp_path)
    with pytest.raises(ValueError, match=r"3.png can't be read"):
        datasets.ImageFolder(tmp_path, allow_empty=True)[0]

    class OnlyB(datasets.ImageFolder):
        def find_classes(self, directory):
            return ["b"], {"b": 7}

    assert OnlyB(tmp_path, loader=lambda path: path[-5:], is_valid_file=lambda path: "2.txt" in path)[0] == (
        "2.txt",
        7,
    )


def test_fake_data_is_fixed_by_its_index_and_leaves_the_generator_alone():
    state, fake = gw.get_rng_state().tolist(), datasets.FakeData(40, (3, 4, 6), num_classes=3)
    assert fake[5] == fake[5] == datasets.FakeData(9, (3, 4, 6), 3, random_offset=5)[0] != fake[6]
    assert fake[0][0].size == (6, 4) and {label for _, label in fake} == {0, 1, 2}
    assert gw.get_rng_state().tolist() == state
