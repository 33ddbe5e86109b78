"""Image files, and folders that have a subfolder of them for each class."""

from __future__ import annotations

import io
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gradwell.core.extras import needing_extra
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.data.pipeline.dataset import Dataset, PathLike, checked_parallel_calls
from gradwell.data.pipeline.elements import with_tensors
from gradwell.data.pipeline.sources import Range, Rows, Table
from gradwell.data.pipeline.stage import AUTOTUNE
from gradwell.data.readers.files import DataFileError

with needing_extra("data", "Reading images"):
    from PIL import Image, ImageOps, UnidentifiedImageError

SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif",
    ".tiff", ".webp",
)  # fmt: skip
_OTHER_PICTURES = (
    ".arw",
    ".cr2",
    ".cr3",
    ".dcm",
    ".dng",
    ".heic",
    ".heif",
    ".jp2",
    ".jxl",
    ".nef",
    ".psd",
    ".svg",
)
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_MODES = ("RGB", "L", "RGBA")
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)

Size = int | Sequence[int] | None


class ImageList(NamedTuple):
    """`labels` has each path's index in `classes`."""

    paths: list[str]
    labels: list[int]
    classes: list[str]


def visible_entries(folder: str) -> list[os.DirEntry[str]]:
    """Files and then folders, sorted, without those that are hidden or the system's."""
    with os.scandir(folder) as entries:
        shown = [each for each in entries if each.name[0] != "." and each.name not in _SYSTEM_FOLDERS]
    return sorted(shown, key=lambda each: (each.is_dir(), each.name))


def files_under(folder: str, parents: tuple[str, ...] = ()) -> Iterator[str]:
    if (real := os.path.realpath(folder)) not in parents:  # a link can lead back up
        for each in visible_entries(folder):
            yield from files_under(each.path, (*parents, real)) if each.is_dir() else [each.path]


def _having(suffixes: tuple[str, ...], paths: list[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(suffixes)]


def _is_picture(path: str) -> bool:
    """Browsers and chat programs save pictures with no suffix, or with one like `.jpg_large`."""
    if os.path.isfile(path):
        with suppress(*_DAMAGE), Image.open(path, formats=("JPEG", "PNG", "WEBP", "GIF")):
            return True
    return False


def list_images(folder: PathLike, classes: Sequence[str] | None = None) -> ImageList:
    """The images at any depth under each subfolder, sorted. The subfolders' names, sorted, are the classes.

    Give `classes` to fix their order, or to read only some. A class in that list needn't have any image.
    Hidden files and those that aren't pictures are passed over. A picture that is left out gets a warning.
    """
    root = os.path.abspath(folder)
    entries = visible_entries(root)
    present = [each.name for each in entries if each.is_dir()]
    found = ImageList([], [], present if classes is None else list(classes))
    if isinstance(classes, str) or len(set(found.classes)) < len(found.classes):
        raise ValueError(f"classes is a list of different folder names, not {classes!r}.")
    if not set(present) & set(found.classes):
        wanted = "for each class" if classes is None else f"for any of the classes {found.classes}"
        raise FileNotFoundError(
            f"{root} has no subfolder {wanted}. Put images in folders like cats/ and dogs/."
        )
    unread: list[str] = []
    misnamed: list[str] = []
    for label, name in enumerate(found.classes):
        own = os.path.join(root, name)
        paths = list(files_under(own, (os.path.realpath(root),))) if name in present else []
        images, others = _having(SUFFIXES, paths), _having(_OTHER_PICTURES, paths)
        unread += others
        misnamed += filter(_is_picture, sorted(set(paths) - {*images, *others}))
        if not images and classes is None:
            advice = "If it isn't a class, remove it or list the others in classes=."
            if others:
                advice = f"{others[0]} is in a format that isn't read. Convert such pictures to JPEG."
            raise FileNotFoundError(f"{own} has no image that ends in one of {', '.join(SUFFIXES)}. {advice}")
        found.paths.extend(images)
        found.labels.extend([label] * len(images))
    loose = _having(SUFFIXES, [each.path for each in entries if not each.is_dir()])
    for paths, reason in (
        (unread, "is in a format that isn't read"),
        (misnamed, "has no picture's suffix"),
        (loose, "is in no class's folder"),
    ):
        if paths:
            warn(f"Left out {len(paths)} of the pictures in {root}, such as {paths[0]}, which {reason}.")
    return found


def _converted(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # pillow would clip these to 255
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() >= 2**16:
            raise ValueError("its pixels have 32 bits, and their range is unknown")
        image = Image.fromarray((values >> 8).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def open_image(source: PathLike | bytes, mode: str = "RGB") -> Image.Image:
    """A file, or its contents, as a pillow image that looks as a viewer shows it.

    It is turned as its EXIF data says, and what is transparent is white unless `mode` is "RGBA". Grey is "L".
    """
    _require_options(None, mode)
    name = "The image's data" if isinstance(source, bytes) else source
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        try:
            image = Image.open(file)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _converted(image, mode)
        except UnidentifiedImageError:
            cause = (
                "it is damaged, or in a format that pillow doesn't know"
                if file.seek(0, os.SEEK_END)
                else "it is empty"
            )
        except _DAMAGE as error:
            cause = str(error).rstrip(".")
    raise DataFileError(f"{name} can't be read as an image: {cause}.")


def _require_options(size: Size, mode: str) -> tuple[int, ...]:
    """Gives the height and the width, if there are any."""
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {_MODES}, not {mode!r}.")
    sizes = () if size is None else tuple(size) if isinstance(size, Sequence) else (size, size)
    if size is not None and (
        len(sizes) != 2 or not all(isinstance(each, int) and each > 0 for each in sizes)
    ):
        raise ValueError(f"size is a positive integer, or a height and a width, not {size!r}.")
    return sizes


def decode_image(source: PathLike | bytes, size: Size = None, mode: str = "RGB") -> Tensor:
    """`open_image` as a uint8 tensor of channels, height and width. With `size`, it is stretched to that."""
    sizes, image = _require_options(size, mode), open_image(source, mode)
    if sizes:
        image = image.resize((sizes[1], sizes[0]), Image.Resampling.BILINEAR)
    return with_tensors(np.stack([np.asarray(band) for band in image.split()]))


class _Images(Table):
    gathers = False

    def __init__(self, root: str, images: ImageList, size: Size, mode: str) -> None:
        self.root, self.images, self.size, self.mode = (
            root,
            images,
            _require_options(size, mode) or None,
            mode,
        )

    def describe(self) -> str:
        paths, _, classes = self.images
        names = [*classes, *(path.removeprefix(self.root).replace(os.sep, "/") for path in paths)]
        checksum = zlib.crc32(ascii(names).encode())
        return f"images({len(paths)} files, size={self.size}, mode={self.mode}; checksum {checksum:08x})"

    def read(self, index: Any) -> Any:
        label = np.array(self.images.labels[index], np.int64)
        return decode_image(self.images.paths[index], self.size, self.mode), label


class ImageDataset(Dataset):
    """What `read_image_folder` gives. A label is an index in `class_names`."""

    class_names: list[str]


def read_image_folder(
    folder: PathLike,
    size: Size = None,
    *,
    mode: str = "RGB",
    classes: Sequence[str] | None = None,
    num_parallel_calls: int | None = AUTOTUNE,
) -> ImageDataset:
    """Pairs of `decode_image` and a label, for what `list_images` finds. Mixed sizes need a `size`.

    A `shuffle` straight after this moves only indices, so its buffer can be the whole folder.
    """
    images = list_images(folder, classes)
    table = _Images(os.path.abspath(folder), images, size, mode)
    dataset = ImageDataset(Rows(Range(len(images.paths)), table, checked_parallel_calls(num_parallel_calls)))
    dataset.class_names = images.classes
    return dataset
