"""The file: safetensors, with one JSON document in its metadata that has a version and a checksum.

safetensors is imported on first use, which keeps `import gradwell` quick.
"""

from __future__ import annotations

import hashlib
import json
import math
import mmap
import os
from typing import IO, Any, NamedTuple

import numpy as np

from gradwell.core.dtypes import DTYPES
from gradwell.serialization.errors import CheckpointError
from gradwell.serialization.files import mapping_of

VERSION = 1


class Format(NamedTuple):
    """What the document describes.

    Both the metadata's key and the document's opening name it, so that damage to either can't pass the file
    off as plain safetensors, which has no checksum.
    """

    name: str
    version: int


_CHECKPOINT = Format("gradwell.checkpoint", VERSION)
_ALGORITHM, _BLANK_DIGEST = b"sha256:", b"0" * 64
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit

START_BYTES = _LENGTH_BYTES + 1  # enough to tell the formats apart

Contents = bytes | mmap.mmap

_DTYPE_NAMES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}

_OTHER_FORMATS = {
    b"././@Pax": "it is a tar archive, as PyTorch wrote before 0.2. Load it in PyTorch and save it again.",
    b"\x93NUMPY": "it is a NumPy array. Use gw.from_numpy(np.load(path)).",
    b"\x89HDF": "it is an HDF5 file, not a checkpoint or a safetensors file.",
    b"\x1f\x8b": "it is compressed with gzip. Use gw.load(gzip.open(path)).",
    b"version h": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    b"<": "it looks like a web page, as a failed download leaves. Download it again.",
}


def _around_digest(contents: Contents) -> tuple[memoryview, memoryview, memoryview]:
    """The bytes before the digest, those that it takes, and those after."""
    start = contents.find(_ALGORITHM, _LENGTH_BYTES) + len(_ALGORITHM)
    view, end = memoryview(contents), start + len(_BLANK_DIGEST)
    return view[:start], view[start:end], view[end:]


def _digest(before: memoryview, after: memoryview) -> bytes:
    digest = hashlib.sha256(before)
    digest.update(after)
    return digest.hexdigest().encode()


def pack(
    fields: dict[str, Any], arrays: dict[str, np.ndarray], format: Format = _CHECKPOINT
) -> list[memoryview]:
    """The bytes of a file, in pieces. The arrays must be contiguous."""
    import safetensors.numpy

    document = {
        "format": format.name,
        "checksum": (_ALGORITHM + _BLANK_DIGEST).decode(),
        "version": format.version,
        **fields,
    }
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    if (size := len(json.dumps(text))) <= _MAX_HEADER_BYTES:
        contents = safetensors.numpy.save(arrays, {format.name: text})
        size = int.from_bytes(contents[:_LENGTH_BYTES], "little")
    if size > _MAX_HEADER_BYTES:
        raise ValueError(
            f"gw.save: the values other than tensors take {size:,} bytes, and the limit is "
            f"{_MAX_HEADER_BYTES:,}. Keep long lists of numbers in tensors."
        )
    before, _, after = _around_digest(contents)
    return [before, memoryview(_digest(before, after)), after]


def is_other_format(start: bytes) -> bool:
    """A header's length can start with any byte, so a small one isn't taken for another format's magic."""
    return any(start[2:_LENGTH_BYTES]) and start[_LENGTH_BYTES:] != b"{"


def _check_start(start: bytes) -> None:
    """Refuse a file whose first bytes show that it isn't worth reading."""
    if not start:
        raise CheckpointError("it is empty, or has been read to its end already (call seek(0) first).")
    if start[_LENGTH_BYTES:] != b"{" or int.from_bytes(start[:_LENGTH_BYTES], "little") > _MAX_HEADER_BYTES:
        is_other = is_other_format(start)
        known = [cause for magic, cause in _OTHER_FORMATS.items() if is_other and start.startswith(magic)]
        raise CheckpointError(
            known[0] if known else "it isn't a checkpoint or a safetensors file, or its start is damaged."
        )


def _parse_header(contents: Contents) -> tuple[dict[str, Any], int]:
    """The header, and where it ends."""
    end = _LENGTH_BYTES + int.from_bytes(contents[:_LENGTH_BYTES], "little")
    if len(contents) < end:
        raise CheckpointError(
            f"it is truncated or damaged: it has {len(contents):,} bytes, and its header needs {end:,}."
        )
    try:
        header = json.loads(contents[_LENGTH_BYTES:end].decode())
        ends = [each["data_offsets"][1] for name, each in header.items() if name != "__metadata__"]
        expected = end + max(ends, default=0)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise CheckpointError(f"its header is damaged ({type(error).__name__}: {error}).") from None
    if len(contents) != expected:
        cause = "truncated or damaged" if len(contents) < expected else "damaged, or has something appended"
        raise CheckpointError(f"it is {cause}: it has {len(contents):,} bytes, and should have {expected:,}.")
    return header, end


def _checked_document(metadata: Any, contents: Contents, format: Format) -> dict[str, Any] | None:
    entries = metadata.items() if isinstance(metadata, dict) else ()
    opening = f'{{"format":"{format.name}"'
    texts = [text for key, text in entries if key == format.name or str(text).startswith(opening)]
    if not texts:
        return None
    before, stored, after = _around_digest(contents)
    is_intact = stored == _digest(before, after)
    try:
        document = json.loads(texts[0])
        version = document["version"]
    except (ValueError, LookupError, TypeError, RecursionError):
        version = None
    if isinstance(version, int) and version > format.version:
        raise CheckpointError(
            f"it has format version {version}, and this release reads up to {format.version}. "
            + "Upgrade Gradwell"
            + ("." if is_intact else ", or else the file is damaged.")
        )
    if not is_intact:
        raise CheckpointError("its checksum doesn't match: it is damaged, or has been edited.")
    if version != format.version:
        raise CheckpointError(f"its format version, {version!r}, isn't valid.")
    return document


def unpack(
    stream: IO[bytes], start: bytes, may_map: bool = False, format: Format = _CHECKPOINT
) -> tuple[dict[str, Any] | None, dict[str, np.ndarray]]:
    """The document, or None for plain safetensors, and the arrays in the header's order.

    The first `START_BYTES` have been read already. An array is writable only if the file is mapped.
    """
    _check_start(start)
    is_mapped = may_map and os.fstat(stream.fileno()).st_size > 0  # a pipe has no size
    contents = mapping_of(stream) if is_mapped else start + stream.read()
    header, end = _parse_header(contents)
    document = _checked_document(header.pop("__metadata__", None), contents, format)
    try:
        edges = [edge for pair in sorted(each["data_offsets"] for each in header.values()) for edge in pair]
        if edges[::2] != [0, *edges[1::2]][:-1]:
            raise ValueError("its tensors overlap or leave gaps")
        return document, {name: _as_array(name, entry, contents, end) for name, entry in header.items()}
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise CheckpointError(f"it isn't valid safetensors, or is damaged ({error}).") from None


def _as_array(name: str, entry: dict[str, Any], contents: Contents, data_start: int) -> np.ndarray:
    if (dtype_name := _DTYPE_NAMES.get(entry["dtype"], entry["dtype"])) not in DTYPES:
        raise CheckpointError(
            f"the tensor {name!r} is {dtype_name}, and Gradwell has only {', '.join(DTYPES)}. "
            "Convert it where it was made, and save it again."
        )
    dtype, shape, (low, high) = DTYPES[dtype_name].numpy, entry["shape"], entry["data_offsets"]
    if any(type(size) is not int or size < 0 for size in shape):
        raise ValueError(f"{name!r} has the shape {shape}")
    if math.prod(shape) * dtype.itemsize != high - low:
        raise ValueError(f"{name!r} has {high - low} bytes for the shape {shape}")
    data = np.frombuffer(contents, np.uint8, high - low, data_start + low)
    # Kernels count on a bool being 0 or 1.
    return (data.astype(bool) if dtype.kind == "b" else data.view(dtype)).reshape(shape)
