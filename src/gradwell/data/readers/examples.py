"""TensorFlow's `Example` records: a map from names to lists of bytes, floats or integers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from gradwell.core.dtypes import float32, int64
from gradwell.core.extras import needing_extra
from gradwell.data.pipeline.dataset import Dataset
from gradwell.data.pipeline.elements import usable, with_tensors
from gradwell.data.readers.files import Paths, read_files
from gradwell.data.readers.records import records_stage

with needing_extra("data", "Reading TFRecord files"):
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, unknown_fields

_LISTS = {bytes: "bytes_list", str: "bytes_list", float32: "float_list", int64: "int64_list"}
_STORED = {"bytes_list": bytes, "float_list": float32, "int64_list": int64}  # in the order of their numbers


@dataclass(frozen=True)
class FixedLenFeature:
    """A feature of one shape. `dtype` is `gw.int64`, `gw.float32`, `bytes`, or `str` for UTF-8 text.

    A record that lacks it gets `default_value`, or without one is an error.
    """

    shape: Sequence[int]
    dtype: Any
    default_value: Any = None


@dataclass(frozen=True)
class VarLenFeature:
    """A feature of any length, as a vector for `padded_batch`. A record that lacks it gets an empty one."""

    dtype: Any


Features = Mapping[str, FixedLenFeature | VarLenFeature]


@cache
def _example_class() -> Any:
    """A map is a list of entries on the wire. The pool is our own, so TensorFlow can be loaded beside it."""
    field = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="example.proto")

    def define(name: str, *fields: tuple[str, Any], is_list: bool = False) -> None:
        kind = schema.message_type.add(name=name)
        label = field.LABEL_REPEATED if is_list else field.LABEL_OPTIONAL
        for number, (own, held) in enumerate(fields, 1):
            typing = (
                {"type": field.TYPE_MESSAGE, "type_name": f".{held}"}
                if isinstance(held, str)
                else {"type": held}
            )
            kind.field.add(name=own, number=number, label=label, **typing)

    for name, held in zip(_STORED, (field.TYPE_BYTES, field.TYPE_FLOAT, field.TYPE_INT64)):
        define(name, ("value", held), is_list=True)
    define("Feature", *((name, name) for name in _STORED))
    define("Entry", ("key", field.TYPE_STRING), ("value", "Feature"))
    define("Features", ("feature", "Entry"), is_list=True)
    define("Example", ("features", "Features"))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _lists_in(record: bytes) -> dict[str, tuple[str | None, Any]]:
    """Each feature's kind of list, and its values."""
    try:
        example = _example_class().FromString(record)
    except message.DecodeError:
        example = None
    if example is None or len(unknown_fields.UnknownFieldSet(example)):
        raise ValueError("it isn't an Example. For a SequenceExample or other data, use TFRecordDataset.")
    found = {}
    for entry in example.features.feature:
        kind = next((name for name in _STORED if entry.value.HasField(name)), None)
        found[entry.key] = kind, getattr(entry.value, kind).value if kind else []
    return found


def _array(values: Any, dtype: Any) -> np.ndarray:
    return np.array(values, object if dtype in (bytes, str) else dtype.numpy)


def _feature(name: str, wanted: FixedLenFeature | VarLenFeature, kind: str | None, values: Any) -> Any:
    if kind not in (None, _LISTS[wanted.dtype]):
        raise ValueError(f"the feature {name!r} is a {kind}, where features= has a {_LISTS[wanted.dtype]}.")
    try:
        array = _array(
            [each.decode() for each in values] if wanted.dtype is str else list(values), wanted.dtype
        )
    except UnicodeDecodeError:
        raise ValueError(f"the feature {name!r} isn't UTF-8 text. Read it as bytes.") from None
    if isinstance(wanted, VarLenFeature):
        return array
    if kind is None:
        if wanted.default_value is None:
            raise ValueError(f"it has no feature {name!r}, and that has no default_value.")
        array = _array(wanted.default_value, wanted.dtype)
    if array.size != math.prod(wanted.shape):
        raise ValueError(
            f"the feature {name!r} has {array.size} values, which isn't the shape {wanted.shape}."
        )
    return usable(array.reshape(wanted.shape))


def _parse(features: Features | None, label: str | None, record: bytes) -> Any:
    lists = _lists_in(record)
    if features is None:
        features = {name: VarLenFeature(_STORED[lists[name][0] or "bytes_list"]) for name in sorted(lists)}
    parsed = {name: _feature(name, wanted, *lists.get(name, (None, []))) for name, wanted in features.items()}
    if label is None:
        return parsed
    if label not in parsed:
        raise ValueError(f"there is no feature {label!r} to be the label. The features are {list(parsed)}.")
    return parsed, parsed.pop(label)


def _require_features(features: Features | None) -> None:
    for name, wanted in (features or {}).items():
        if not isinstance(wanted, FixedLenFeature | VarLenFeature) or wanted.dtype not in _LISTS:
            raise TypeError(
                f"The feature {name!r} must be a FixedLenFeature or a VarLenFeature of gw.int64, gw.float32, "
                f"bytes or str, not {wanted!r}."
            )


def parse_example(serialized: bytes, features: Features | None = None) -> dict[str, Any]:
    """One `Example` as a dict. Without `features`, it has every feature, each as a vector."""
    _require_features(features)
    try:
        return with_tensors(_parse(features, None, serialized))
    except ValueError as error:
        raise ValueError(f"This record can't be parsed: {error}") from None


def read_tfrecord(
    paths: Paths | Dataset, features: Features | None = None, label: str | None = None
) -> Dataset:
    """`parse_example` of each record in some files. With `label`, pairs of the others and that feature."""
    _require_features(features)
    call = f"examples({None if features is None else list(features)}, label={label!r})"
    parse = partial(_parse, None if features is None else dict(features), label)
    return read_files(partial(records_stage, call, parse), paths)
