"""TFRecord files. A record is a length of 8 bytes, its checksum, the data, and the data's checksum."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from gradwell.core.extras import needing_extra
from gradwell.data.pipeline.dataset import Dataset
from gradwell.data.pipeline.stage import END
from gradwell.data.readers import files
from gradwell.data.readers.files import DataFileError, File, Paths, StreamReader

with needing_extra("data", "Reading TFRecord files"):
    import google_crc32c

_HEAD_BYTES, _CHECKSUM_BYTES = 12, 4


def _checksum(data: bytes) -> bytes:
    """The format rotates a CRC-32C and adds a constant, since records often hold checksums themselves."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _is_head(head: bytes) -> bool:
    return head[8:] == _checksum(head[:8])


class _Records(StreamReader):
    def __init__(self, path: Path, parse: Callable[[bytes], Any]) -> None:
        self.path, self.parse, self.count = path, parse, 0
        # A length can look like the start of a gzip file.
        is_plain = _is_head(files.first_bytes(path, _HEAD_BYTES))
        self.file = path.open("rb") if is_plain else files.open_binary(path)

    def _read(self) -> Any:
        if not (head := self.file.read(_HEAD_BYTES)):
            return END
        if len(head) == _HEAD_BYTES and not _is_head(head):
            hint = "The file is damaged" if self.count > 1 else "This isn't a TFRecord file, plain or gzipped"
            raise ValueError(f"its length doesn't match its checksum. {hint}.")
        data = bytes(files.read_up_to(self.file, int.from_bytes(head[:8], "little")))
        if len(checksum := self.file.read(_CHECKSUM_BYTES)) < _CHECKSUM_BYTES:
            raise ValueError("the file is cut short here.")
        if checksum != _checksum(data):
            raise ValueError("its data doesn't match its checksum. The file is damaged.")
        return self.parse(data)

    def next(self) -> Any:
        self.count += 1
        try:
            return self._read()
        except files.GZIP_ERRORS as error:
            raise files.gzip_failure(f"{self.path}, record {self.count}", error) from None
        except ValueError as error:
            raise DataFileError(f"{self.path}, record {self.count}: {error}") from None


def records_stage(call: str, parse: Callable[[bytes], Any], path: Path) -> File:
    return File(call, path, partial(_Records, parse=parse))


def TFRecordDataset(
    filenames: Paths | Dataset, compression_type: str | None = None, *, num_parallel_reads: int | None = None
) -> Dataset:
    """Each record of some TFRecord files, as bytes. Checksums are verified, and files may be gzipped."""
    files.require_known_compression(compression_type)
    return files.read_files(partial(records_stage, "records", bytes), filenames, num_parallel_reads)
