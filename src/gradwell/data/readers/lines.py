"""Text files, a line at a time."""

from __future__ import annotations

import codecs
from functools import partial
from pathlib import Path
from typing import Any

from gradwell.data.pipeline.dataset import Dataset
from gradwell.data.pipeline.stage import END
from gradwell.data.readers import files
from gradwell.data.readers.files import DataFileError, File, Paths, StreamReader


class _Lines(StreamReader):
    def __init__(self, path: Path, encoding: str) -> None:
        self.path, self.encoding, self.count = path, encoding, 0
        self.file = files.open_text(path, encoding)

    def next(self) -> Any:
        with files.naming_the_line(self.path, self.encoding, lambda: self.count):
            line = self.file.readline()
        self.count += 1
        if "\0" in line:
            raise DataFileError(
                f"{self.path}, line {self.count}: this isn't {self.encoding} text (it has a zero byte). "
                "If it is text, name its encoding."
            )
        return line.removesuffix("\n") if line else END


def _stage(encoding: str, path: Path) -> File:
    return File("lines", path, partial(_Lines, encoding=encoding))


def read_text_lines(paths: Paths | Dataset, *, encoding: str = "utf-8") -> Dataset:
    """Each line of some files as a string, without its line end. Empty lines count."""
    return TextLineDataset(paths, encoding=encoding)


def TextLineDataset(
    filenames: Paths | Dataset,
    compression_type: str | None = None,
    *,
    num_parallel_reads: int | None = None,
    encoding: str = "utf-8",
) -> Dataset:
    """`read_text_lines` with TensorFlow's name and arguments."""
    files.require_known_compression(compression_type)
    return files.read_files(partial(_stage, codecs.lookup(encoding).name), filenames, num_parallel_reads)
