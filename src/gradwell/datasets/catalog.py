"""Where each dataset is published, and whom to credit for it.

The addresses and the MD5 checksums are those that torchvision 0.29.1 records. Fashion-MNIST's README has the
same four checksums for its files.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class IdxSource:
    folder: str
    mirrors: tuple[str, ...]
    checksums: dict[str, str]  # of each gzipped file
    classes: tuple[str, ...]
    first_labels: dict[str, tuple[int, ...]]  # of each split: the sets' files have the same names
    citation: str
    packaged: Path | None = None  # where Debian installs it


@dataclass(frozen=True)
class CifarSource:
    folder: str
    url: str
    checksum: str
    batches: dict[str, tuple[str, ...]]  # the files of each split
    meta: str  # the file of the classes' names
    label_key: str
    names_key: str
    citation: str = (
        "@techreport{krizhevsky2009, author = {Alex Krizhevsky}, "
        "title = {Learning Multiple Layers of Features from Tiny Images}, year = {2009}}"
    )


DIGITS_CITATION = (
    "@misc{alpaydin1998, author = {E. Alpaydin and C. Kaynak}, title = {Optical Recognition of Handwritten "
    "Digits}, howpublished = {UCI Machine Learning Repository}, year = {1998}}"
)

MNIST = IdxSource(
    folder="MNIST",
    mirrors=("https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"),
    checksums={
        "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
    },
    classes=tuple("0123456789"),
    first_labels={"train": (5, 0, 4, 1, 9, 2, 1, 3), "test": (7, 2, 1, 0, 4, 1, 4, 9)},
    citation=(
        "@misc{lecun2010, author = {Yann LeCun and Corinna Cortes and C. J. Burges}, title = {MNIST "
        "Handwritten Digit Database}, howpublished = {http://yann.lecun.com/exdb/mnist}, year = {2010}}"
    ),
)

FASHION_MNIST = IdxSource(
    folder="FashionMNIST",
    mirrors=("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
    checksums={
        "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    },
    classes=(
        "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag",
        "Ankle boot",
    ),
    first_labels={"train": (9, 0, 0, 3, 0, 2, 7, 2), "test": (9, 2, 1, 1, 6, 1, 4, 6)},
    citation=(
        "@misc{xiao2017, author = {Han Xiao and Kashif Rasul and Roland Vollgraf}, title = {Fashion-MNIST: a "
        "Novel Image Dataset for Benchmarking Machine Learning Algorithms}, eprint = {1708.07747}, "
        "archiveprefix = {arXiv}, year = {2017}}"
    ),
    packaged=Path("/usr/share/datasets/fashion-mnist"),
)  # fmt: skip

CIFAR10 = CifarSource(
    folder="cifar-10-batches-py",
    url="https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    checksum="md5:c58f30108f718f92721af3b95e74349a",
    batches={"train": tuple(f"data_batch_{number}" for number in range(1, 6)), "test": ("test_batch",)},
    meta="batches.meta",
    label_key="labels",
    names_key="label_names",
)

CIFAR100 = CifarSource(
    folder="cifar-100-python",
    url="https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
    checksum="md5:eb9058c3a382ffc7106e4002c42a8d85",
    batches={"train": ("train",), "test": ("test",)},
    meta="meta",
    label_key="fine_labels",
    names_key="fine_label_names",
)

SOURCES: dict[str, IdxSource | CifarSource] = {
    "mnist": MNIST,
    "fashion_mnist": FASHION_MNIST,
    "cifar10": CIFAR10,
    "cifar100": CIFAR100,
}
