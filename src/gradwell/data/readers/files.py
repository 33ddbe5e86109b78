"""What all readers do: find files, open them, say what is wrong with one, and keep a place in one."""

from __future__ import annotations

import codecs
import glob
import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from gradwell.data.pipeline.dataset import Dataset, PathLike
from gradwell.data.pipeline.runs import Run
from gradwell.data.pipeline.sequencing import Concatenate
from gradwell.data.pipeline.stage import END, UNKNOWN_CARDINALITY, Cursor, Stage, State
from gradwell.data.pipeline.threads import check_stopped

Paths = PathLike | Sequence[PathLike]

GZIP_MAGIC = b"\x1f\x8b\x08"
GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)

_PIECE_BYTES = 1 << 24
_CHECKED_BYTES = 1 << 16  # at a file's start, to tell it from another of the same name and size


class DataFileError(ValueError):
    """A file is damaged or ambiguous. The message has the file, the place in it and the cause."""


def find_files(paths: Paths) -> list[Path]:
    """Paths in their order. One that isn't a file's is a pattern, which stands for its matches, sorted."""
    found: list[Path] = []
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        each = os.fspath(given)
        matches = [each] if os.path.exists(each) else sorted(glob.glob(each, recursive=True))
        if not matches:
            raise FileNotFoundError(f"No file matches {each}.")
        for match in matches:
            if os.path.isdir(match):
                raise IsADirectoryError(f"{match} is a folder. Name its files, or give a pattern with `*`.")
            if not os.path.isfile(match):
                raise ValueError(f"{match} isn't a plain file, and a dataset must be able to read it again.")
        found += (Path(match).absolute() for match in matches)
    if not found:
        raise ValueError("The list of files is empty.")
    return found


def first_bytes(path: PathLike, count: int) -> bytes:
    with open(path, "rb") as file:
        return file.read(count)


def open_binary(path: PathLike) -> IO[bytes]:
    """The file's contents, after gzip if it is compressed."""
    opener: Any = gzip.open if first_bytes(path, len(GZIP_MAGIC)) == GZIP_MAGIC else open
    return opener(path, "rb")


def gzip_failure(place: object, error: Exception) -> DataFileError:
    return DataFileError(f"{place}: the compressed data is damaged or cut short ({error}).")


def read_up_to(file: IO[bytes], size: int) -> bytearray:
    """In pieces, so that a size from a damaged header takes no more memory than the file has bytes."""
    data = bytearray()
    while len(data) < size and (piece := file.read(min(size - len(data), _PIECE_BYTES))):
        data += piece
    return data


def require_known_compression(compression_type: str | None) -> None:
    if compression_type not in (None, "", "GZIP"):
        raise NotImplementedError(f"compression_type={compression_type!r} isn't supported. Only gzip is.")


def open_text(path: Path, encoding: str) -> IO[str]:
    """Line ends all read as "\\n". Read it with `readline`, which leaves `tell` working."""
    is_utf8 = codecs.lookup(encoding).name == "utf-8"
    return io.TextIOWrapper(open_binary(path), "utf-8-sig" if is_utf8 else encoding)


@contextmanager
def naming_the_line(path: Path, encoding: str, lines_read: Callable[[], int]) -> Iterator[None]:
    """Around reads of a text file."""
    try:
        yield
    except GZIP_ERRORS as error:
        raise gzip_failure(f"{path}, line {lines_read() + 1}", error) from None
    except UnicodeError as error:
        line, cause = lines_read() + 1, str(error)
        if isinstance(error, UnicodeDecodeError):  # text is decoded ahead of the line that is being read
            before = error.object[: error.start].decode(error.encoding, "replace")
            line += io.StringIO(before, newline=None).read().count("\n")
            cause = f"the byte 0x{error.object[error.start]:02x} doesn't decode"
        raise DataFileError(
            f"{path}, line {line}: this isn't {encoding} text ({cause}). If it is text, name its encoding, "
            'such as encoding="cp1252" or encoding="utf-16".'
        ) from None


class FileReader:
    """One open file's elements."""

    def next(self) -> Any:
        raise NotImplementedError

    def place(self) -> Any:
        """Plain values that `seek` takes."""
        raise NotImplementedError

    def seek(self, place: Any) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class StreamReader(FileReader):
    """One whose place is an offset, with a `count` of the lines or records before it, for messages."""

    file: IO[Any]
    count: int

    def place(self) -> Any:
        return [self.file.tell(), self.count]

    def seek(self, place: Any) -> None:
        self.file.seek(place[0])
        self.count = place[1]

    def close(self) -> None:
        self.file.close()


class File(Stage):
    def __init__(
        self, call: str, path: Path, reader: Callable[[Path], FileReader], length: int = UNKNOWN_CARDINALITY
    ) -> None:
        self.call, self.path, self.reader, self.length = call, path, reader, length

    def describe(self) -> str:
        """The folder is left out, so that a state still serves after the data has moved."""
        checksum = zlib.crc32(first_bytes(self.path, _CHECKED_BYTES))
        return f"{self.call} of {self.path.name} ({self.path.stat().st_size} bytes; checksum {checksum:08x})"

    def count(self) -> int:
        return self.length

    def open(self, run: Run) -> Cursor:
        return FileCursor(self)


class FileCursor(Cursor):
    """Opens its file on first use. Nothing after an error in a file can be trusted, so that is its end."""

    def __init__(self, stage: File) -> None:
        self.stage, self.has_ended = stage, False
        self.reader: Any = None

    def read(self, method: str, *arguments: Any) -> Any:
        check_stopped()
        if self.has_ended:
            return END
        self.has_ended = True  # if it raises
        self.reader = self.reader or self.stage.reader(self.stage.path)
        result = getattr(self.reader, method)(*arguments)
        self.has_ended = result is END
        return result

    def next(self) -> Any:
        return self.read("next")

    def state(self) -> State:
        is_open = self.reader and not self.has_ended
        return {"has_ended": self.has_ended, "place": self.reader.place() if is_open else None}

    def restore(self, state: State) -> None:
        self.has_ended = state["has_ended"]
        if state["place"] is not None:
            self.read("seek", state["place"])

    def close(self) -> None:
        if self.reader:
            self.reader.close()


def end_to_end(stages: Sequence[Stage]) -> Dataset:
    return Dataset(stages[0] if len(stages) == 1 else Concatenate(*stages))


def _file_named(stage: Callable[[Path], Stage], name: str) -> Dataset:
    return end_to_end([stage(path) for path in find_files(name)])


def read_files(stage: Callable[[Path], Stage], paths: Paths | Dataset, at_once: int | None = None) -> Dataset:
    """The files end to end, or an element of each of `at_once` files in turn."""
    if not isinstance(paths, Dataset):
        if at_once is None:
            return end_to_end([stage(path) for path in find_files(paths)])
        paths = Dataset.from_tensor_slices(find_files(paths))
    return paths.interleave(partial(_file_named, stage), at_once or 1, num_parallel_calls=at_once)
