"""ONNX's element types, and reading a file's tensors once their sizes and places have been checked."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated

from onnx import TensorProto, external_data_helper, helper, numpy_helper

from gradwell.core import dtypes
from gradwell.core.dtypes import DType
from gradwell.core.tensor import Tensor
from gradwell.deploy.errors import ModelFileError
from gradwell.ops.interchange import from_values

DTYPES: dict[int, DType] = {
    helper.np_dtype_to_tensor_dtype(each.numpy): each
    for each in dtypes.DTYPES.values()
    if not each.is_complex
}
# Types that only quantisation may use: the dtype that holds each, and its number of bits.
QUANTIZED: dict[int, tuple[DType, int]] = {
    TensorProto.INT2: (dtypes.int8, 2),
    TensorProto.UINT2: (dtypes.uint8, 2),
    TensorProto.INT4: (dtypes.int8, 4),
    TensorProto.UINT4: (dtypes.uint8, 4),
    TensorProto.UINT16: (dtypes.int32, 16),
    TensorProto.FLOAT4E2M1: (dtypes.float16, 4),
    TensorProto.FLOAT8E4M3FN: (dtypes.float16, 8),
    TensorProto.FLOAT8E4M3FNUZ: (dtypes.float16, 8),
    TensorProto.FLOAT8E5M2: (dtypes.float16, 8),
    TensorProto.FLOAT8E5M2FNUZ: (dtypes.float16, 8),
}
_MOST_AXES = 64


def dtype_of(code: int, holder: str = "a tensor") -> DType:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise NotImplementedError(f"{holder} has the element type {name}, for which Gradwell has no dtype.")
    return DTYPES[code]


Element = Annotated[DType, dtype_of]  # the annotation of an attribute that names a type


def _storage_of(proto: TensorProto) -> tuple[DType, int]:
    if proto.data_type in QUANTIZED:
        return QUANTIZED[proto.data_type]
    dtype = dtype_of(proto.data_type, f"The tensor {proto.name!r}")
    return dtype, 8 * dtype.itemsize


def fetch(proto: TensorProto, folder: Path) -> None:
    """Bring external data into the proto, and raise unless there is as much data as the shape says."""
    bits, shape = _storage_of(proto)[1], tuple(proto.dims)
    if len(shape) > _MOST_AXES or min(shape, default=0) < 0:
        raise ModelFileError(f"The tensor {proto.name!r} has the impossible shape {shape!r:.200}.")
    size = -(-math.prod(shape) * bits // 8)
    if external_data_helper.uses_external_data(proto):
        _fetch_external(proto, folder, size)
    if proto.HasField("raw_data"):
        wanted, found, unit = size, len(proto.raw_data), "bytes"
    else:
        found = len(getattr(proto, helper.tensor_dtype_to_field(proto.data_type)))
        wanted, unit = size if bits < 8 else math.prod(shape), "numbers"
    if found != wanted:
        raise ModelFileError(f"The tensor {proto.name!r} of shape {shape} has {found} {unit}, not {wanted}.")


def _fetch_external(proto: TensorProto, folder: Path, size: int) -> None:
    place = external_data_helper.ExternalDataInfo(proto)
    file, subject = (folder / place.location).resolve(), f"The data of {proto.name!r}, in {place.location!r},"
    if not file.is_relative_to(folder.resolve()):
        raise ModelFileError(
            f"{subject} lies outside the model's folder, or is a link that leads out of it. "
            "Copy the files themselves into one folder."
        )
    if not file.is_file():
        raise ModelFileError(f"{subject} is missing. That file must be in the model's folder.")
    room = file.stat().st_size - (place.offset or 0)
    if (found := room if place.length is None else min(room, place.length)) != size:
        raise ModelFileError(f"{subject} has {max(found, 0)} bytes, not {size}.")
    external_data_helper.load_external_data_for_tensor(proto, str(folder))


def tensor_of(proto: TensorProto) -> Tensor:
    """Of a proto that has been through `fetch`."""
    dtype, array = _storage_of(proto)[0], numpy_helper.to_array(proto)
    if dtype is dtypes.boolean:  # a byte of the file may be other than 0 or 1
        array = array.view("uint8")
    return from_values(array.astype(dtype.numpy, copy=False))
