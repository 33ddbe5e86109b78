"""The file: safetensors, with one JSON document in its metadata that has a version and a checksum.

safetensors is imported on first use, which keeps `import gradwell` quick.
"""

from __future__ import annotations

import hashlib
import json
from typing import IO, Any

import numpy as np

from gradwell.core.dtypes import DTYPES
from gradwell.serialization.errors import CheckpointError

VERSION = 1

# Both the metadata's key and the document's opening name the format, so that damage to either can't pass the
# file off as plain safetensors, which has no checksum.
_FORMAT = "gradwell.checkpoint"
_OPENING = f'{{"format":"{_FORMAT}"'
_ALGORITHM, _BLANK_DIGEST = b"sha256:", b"0" * 64
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit

_DTYPES = {
    "BOOL" if each.numpy.kind == "b" else f"{each.numpy.kind.upper()}{8 * each.itemsize}": each.numpy
    for each in DTYPES.values()
}
_MISSING_DTYPES = {"F16": "float16", "BF16": "bfloat16", "U16": "uint16", "U32": "uint32", "U64": "uint64"}

_FROM_PYTORCH = (
    "which Gradwell doesn't read yet. Convert it where PyTorch is installed, with "
    "safetensors.torch.save_file(torch.load(path), 'weights.safetensors'), and load that."
)
_OTHER_FORMATS = {
    b"PK\x03\x04": f"it is a zip archive, such as PyTorch's .pt files, {_FROM_PYTORCH}",
    b"\x80": f"it is a pickle, such as PyTorch's older .pt files, {_FROM_PYTORCH}",
    b"\x93NUMPY": "it is a NumPy array. Use gw.from_numpy(np.load(path)).",
    b"\x89HDF": "it is an HDF5 file, not a checkpoint or a safetensors file.",
    b"\x1f\x8b": "it is compressed with gzip. Use gw.load(gzip.open(path)).",
    b"version h": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    b"<": "it looks like a web page, as a failed download leaves. Download it again.",
}


def _around_digest(contents: bytes) -> tuple[memoryview, memoryview, memoryview]:
    """The bytes before the digest, those that it takes, and those after."""
    start = contents.find(_ALGORITHM, _LENGTH_BYTES) + len(_ALGORITHM)
    view, end = memoryview(contents), start + len(_BLANK_DIGEST)
    return view[:start], view[start:end], view[end:]


def _digest(before: memoryview, after: memoryview) -> bytes:
    digest = hashlib.sha256(before)
    digest.update(after)
    return digest.hexdigest().encode()


def pack(fields: dict[str, Any], arrays: dict[str, np.ndarray]) -> list[memoryview]:
    """The bytes of a file, in pieces. The arrays must be contiguous."""
    import safetensors.numpy

    document = {
        "format": _FORMAT,
        "checksum": (_ALGORITHM + _BLANK_DIGEST).decode(),
        "version": VERSION,
        **fields,
    }
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    if (size := len(json.dumps(text))) <= _MAX_HEADER_BYTES:
        contents = safetensors.numpy.save(arrays, {_FORMAT: text})
        size = int.from_bytes(contents[:_LENGTH_BYTES], "little")
    if size > _MAX_HEADER_BYTES:
        raise ValueError(
            f"gw.save: the values other than tensors take {size:,} bytes, and the limit is "
            f"{_MAX_HEADER_BYTES:,}. Keep long lists of numbers in tensors."
        )
    before, _, after = _around_digest(contents)
    return [before, memoryview(_digest(before, after)), after]


def _read_contents(stream: IO[bytes]) -> bytes:
    """All of the file, once its first bytes show that it is worth reading."""
    start = stream.read(_LENGTH_BYTES + 1)
    if not start:
        raise CheckpointError("it is empty, or has been read to its end already (call seek(0) first).")
    if start[_LENGTH_BYTES:] != b"{" or int.from_bytes(start[:_LENGTH_BYTES], "little") > _MAX_HEADER_BYTES:
        # A header's length can start with any byte, so a small one isn't taken for these formats.
        is_other = any(start[2:_LENGTH_BYTES]) and start[_LENGTH_BYTES:] != b"{"
        known = [cause for magic, cause in _OTHER_FORMATS.items() if is_other and start.startswith(magic)]
        raise CheckpointError(
            known[0] if known else "it isn't a checkpoint or a safetensors file, or its start is damaged."
        )
    return start + stream.read()


def _parse_header(contents: bytes) -> dict[str, Any]:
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
    return header


def _checked_document(metadata: Any, contents: bytes) -> dict[str, Any] | None:
    entries = metadata.items() if isinstance(metadata, dict) else ()
    texts = [text for key, text in entries if key == _FORMAT or str(text).startswith(_OPENING)]
    if not texts:
        return None
    before, stored, after = _around_digest(contents)
    is_intact = stored == _digest(before, after)
    try:
        document = json.loads(texts[0])
        version = document["version"]
    except (ValueError, LookupError, TypeError, RecursionError):
        version = None
    if isinstance(version, int) and version > VERSION:
        raise CheckpointError(
            f"it has format version {version}, and this release reads up to {VERSION}. Upgrade Gradwell"
            + ("." if is_intact else ", or else the file is damaged.")
        )
    if not is_intact:
        raise CheckpointError("its checksum doesn't match: it is damaged, or has been edited.")
    if version != VERSION:
        raise CheckpointError(f"its format version, {version!r}, isn't valid.")
    return document


def unpack(stream: IO[bytes]) -> tuple[dict[str, Any] | None, dict[str, np.ndarray]]:
    """The document, or None for plain safetensors, and the arrays in the header's order."""
    import safetensors

    contents = _read_contents(stream)
    header = _parse_header(contents)
    document = _checked_document(header.pop("__metadata__", None), contents)
    for name, entry in header.items():
        if (code := str(entry.get("dtype"))) not in _DTYPES:
            raise CheckpointError(
                f"the tensor {name!r} is {_MISSING_DTYPES.get(code, code)}, and Gradwell has only "
                f"{', '.join(DTYPES)}. Convert it where it was made, and save it again."
            )
    try:
        entries = dict(safetensors.deserialize(contents))  # type: ignore[no-untyped-call]
        return document, {name: _as_array(entries[name]) for name in header}
    except (safetensors.SafetensorError, ValueError) as error:
        raise CheckpointError(f"it isn't valid safetensors ({error}).") from None


def _as_array(entry: dict[str, Any]) -> np.ndarray:
    dtype = _DTYPES[entry["dtype"]]
    if dtype.kind == "b":  # kernels count on 0 or 1
        return np.frombuffer(entry["data"], np.uint8).astype(bool).reshape(entry["shape"])
    return np.frombuffer(entry["data"], dtype.newbyteorder("<")).reshape(entry["shape"])
