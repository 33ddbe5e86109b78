"""Folders that have a subfolder for each class. Hidden files and the system's own folders are passed over."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from gradwell.data.readers.images import SUFFIXES, files_under, list_images, open_image, visible_entries
from gradwell.vision.datasets.vision import Change, Root, VisionDataset

IMG_EXTENSIONS = SUFFIXES

Extensions = str | Sequence[str] | None
Test = Callable[[str], bool] | None


def has_file_allowed_extension(filename: str, extensions: str | Sequence[str]) -> bool:
    """In any letter case."""
    suffixes = [extensions] if isinstance(extensions, str) else extensions
    return filename.lower().endswith(tuple(each.lower() for each in suffixes))


def is_image_file(filename: str) -> bool:
    return has_file_allowed_extension(filename, IMG_EXTENSIONS)


def pil_loader(path: Root) -> Image.Image:
    """In RGB, turned as its EXIF data says, and white where it is transparent."""
    return open_image(path)


default_loader = pil_loader


def find_classes(directory: Root) -> tuple[list[str], dict[str, int]]:
    """The subfolders' names, sorted, and the label of each."""
    classes = [each.name for each in visible_entries(os.path.expanduser(directory)) if each.is_dir()]
    if not classes:
        raise FileNotFoundError(f"{directory} has no subfolder for each class, like cats/ and dogs/.")
    return classes, {name: label for label, name in enumerate(classes)}


def _files_by_class(root: str, names: list[str], extensions: Extensions, test: Test) -> list[list[str]]:
    if extensions == IMG_EXTENSIONS:  # this way warns of pictures that are left out
        found: list[list[str]] = [[] for _ in names]
        for path, label in zip(*list_images(root, names)[:2]):
            found[label].append(os.path.join(root, os.path.relpath(path, root)))
        return found
    test = test or (lambda path: has_file_allowed_extension(path, extensions or ()))
    folders = [os.path.join(root, name) for name in names]
    return [list(filter(test, files_under(each))) if os.path.isdir(each) else [] for each in folders]


def make_dataset(
    directory: Root,
    class_to_idx: dict[str, int] | None = None,
    extensions: Extensions = None,
    is_valid_file: Test = None,
    allow_empty: bool = False,
) -> list[tuple[str, int]]:
    """The path and the label of each file, at any depth, that has one of `extensions` or is valid."""
    if (extensions is None) == (is_valid_file is None):
        raise ValueError("Give either `extensions` or `is_valid_file`, and not both.")
    root = os.path.expanduser(directory)
    labels = find_classes(root)[1] if class_to_idx is None else class_to_idx
    if not labels:
        raise ValueError("class_to_idx names no class.")
    files = dict(zip(sorted(labels), _files_by_class(root, sorted(labels), extensions, is_valid_file)))
    if not allow_empty and (empty := [name for name, paths in files.items() if not paths]):
        wanted = "that is valid" if extensions is None else f"that ends in one of {extensions}"
        raise FileNotFoundError(
            f"In {root}, the classes {empty} have no file {wanted}. Remove them, or give allow_empty=True."
        )
    return [(path, labels[name]) for name, paths in files.items() for path in paths]


class DatasetFolder(VisionDataset):
    """Examples of any kind: `loader` reads one from its path. `samples` has the paths and the labels."""

    def __init__(
        self,
        root: Root,
        loader: Callable[[str], Any],
        extensions: Extensions = None,
        transform: Change = None,
        target_transform: Change = None,
        is_valid_file: Test = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        choice: Any = {"extensions": extensions, "is_valid_file": is_valid_file, "allow_empty": allow_empty}
        self.samples = self.make_dataset(self.root, class_to_idx=self.class_to_idx, **choice)
        self.targets = [label for _, label in self.samples]

    # A subclass can replace either.
    find_classes = staticmethod(find_classes)
    make_dataset = staticmethod(make_dataset)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self._transformed(self.loader(path), label)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(DatasetFolder):
    """Pictures as `root/cats/1.jpg` and `root/dogs/more/2.png`, of any sizes and modes."""

    def __init__(
        self,
        root: Root,
        transform: Change = None,
        target_transform: Change = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Test = None,
        allow_empty: bool = False,
    ) -> None:
        extensions = None if is_valid_file else IMG_EXTENSIONS
        super().__init__(root, loader, extensions, transform, target_transform, is_valid_file, allow_empty)
        self.imgs = self.samples
