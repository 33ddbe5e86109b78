"""Summaries of numbers and text: what each of TensorBoard's dashboards reads."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.mesh import metadata as mesh_metadata
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData
from tensorboard.plugins.pr_curve.plugin_data_pb2 import PrCurvePluginData
from tensorboard.util.tensor_util import make_tensor_proto

from gradwell.core.dtypes import bfloat16
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor

MOST_THRESHOLDS = 127  # of a precision-recall curve, as in PyTorch
_MOST_BYTES = 1 << 31  # in one protocol buffer


def array_of(value: Any) -> np.ndarray:
    """A tensor, an array, a number or nested lists, on the host."""
    if isinstance(value, Tensor):
        value = value.detach()
        return (value.float() if value.dtype is bfloat16 else value).cpu().numpy()
    if isinstance(value, list | tuple) and any(isinstance(each, Tensor) for each in value):
        value = [array_of(each) for each in value]
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        raise TypeError(f"Expected a tensor, an array or a number, but got {value!r:.60}.")
    return array


def for_plugin(name: str, content: Any = None) -> SummaryMetadata:
    serialized = b"" if content is None else content.SerializeToString()
    return SummaryMetadata(plugin_data={"plugin_name": name, "content": serialized})


def of_one(tag: str, **fields: Any) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, **fields)])


def shape_message(shape: Sequence[int]) -> dict[str, Any]:
    return {"dim": [{"size": size} for size in shape]}


def _floats(array: np.ndarray) -> TensorProto:
    values = array.ravel().tolist()
    return TensorProto(dtype="DT_FLOAT", float_val=values, tensor_shape=shape_message(array.shape))


def scalar(tag: str, value: Any, as_tensor: bool = False, as_double: bool = False) -> Summary:
    array = array_of(value)
    if array.size != 1:
        raise AssertionError(f"The scalar {tag!r} must have one element, and it has shape {array.shape}.")
    number = float(array.item())
    if not as_tensor:
        return of_one(tag, simple_value=number)
    dtype, field = ("DT_DOUBLE", "double_val") if as_double else ("DT_FLOAT", "float_val")
    return of_one(tag, tensor=TensorProto(dtype=dtype, **{field: [number]}), metadata=for_plugin("scalars"))


def tensor(tag: str, value: Any) -> Summary:
    array = array_of(value)
    if array.nbytes >= _MOST_BYTES:
        raise ValueError(f"The tensor {tag!r} has {array.nbytes} bytes, and an event holds less than 2 GiB.")
    return of_one(tag, tensor=make_tensor_proto(array), metadata=for_plugin("tensor"))


def text(tag: str, markdown: str) -> Summary:
    if not isinstance(markdown, str):
        raise TypeError(f"The text {tag!r} must be a string, and it is {markdown!r:.60}. Pass str() of it.")
    data = markdown.encode(errors="backslashreplace")  # a file's name can hold bytes that aren't text
    strings = TensorProto(dtype="DT_STRING", string_val=[data], tensor_shape=shape_message([1]))
    return of_one(f"{tag}/text_summary", tensor=strings, metadata=for_plugin("text"))


@cache
def _growing_edges() -> np.ndarray:
    """TensorFlow's buckets: each is a tenth wider than the last, from 1e-12 to 1e20, on both sides of 0."""
    positive = np.cumprod([1e-12, *[1.1] * 800])
    positive = positive[positive < 1e20]
    return np.concatenate([-positive[::-1], [0], positive])


def histogram(tag: str, values: Any, bins: Any, max_bins: int | None) -> Summary:
    given = array_of(values).astype(np.float64).ravel()
    finite = given[np.isfinite(given)]
    if not finite.size:
        raise ValueError(
            f"The histogram {tag!r} has {'only NaN and infinity' if given.size else 'no values'}."
        )
    if finite.size < given.size:
        warn(f"The histogram {tag!r} leaves out values that are NaN or infinite.")
    if isinstance(bins, str) and bins == "tensorflow":
        edges = _growing_edges()
        counts, _ = np.histogram(finite.clip(edges[0], edges[-1]), edges)
    else:
        counts, edges = np.histogram(finite, bins if isinstance(bins, str | int) else array_of(bins))
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    if not len(used := np.flatnonzero(counts)):
        raise ValueError(f"No value of the histogram {tag!r} lies between {edges[0]} and {edges[-1]}.")
    # A bucket has only its right edge, so an empty one in front gives the first its left edge.
    first, end = used[0], used[-1] + 1
    totals = finite.min(), finite.max(), finite.size, finite.sum(), np.square(finite).sum()
    return raw_histogram(tag, totals, edges[first : end + 1], [0, *counts[first:end]])


def raw_histogram(tag: str, totals: Sequence[Any], right_edges: Any, counts: Any) -> Summary:
    if len(right_edges) != len(counts):
        raise ValueError(f"The histogram {tag!r} has {len(right_edges)} limits for {len(counts)} counts.")
    fields = dict(zip(("min", "max", "num", "sum", "sum_squares"), map(float, totals)))
    limits, buckets = array_of(right_edges).tolist(), array_of(counts).tolist()
    return of_one(tag, histo=HistogramProto(bucket_limit=limits, bucket=buckets, **fields))


def curve_rows(labels: Any, predictions: Any, thresholds: int, weights: Any) -> list[np.ndarray]:
    """True and false positives, true and false negatives, precision and recall, at even thresholds."""
    truth, scores = array_of(labels).astype(np.float64), array_of(predictions)
    if truth.shape != scores.shape:
        raise ValueError(f"Labels of shape {truth.shape} don't match predictions of shape {scores.shape}.")
    if not ((scores >= 0) & (scores <= 1)).all():
        raise ValueError("A precision-recall curve needs predictions from 0 to 1. Apply sigmoid or softmax.")
    weight = 1.0 if weights is None else array_of(weights)
    highest_passed = (scores * (thresholds - 1)).astype(np.int64).ravel()
    hits, false_alarms = (
        np.bincount(highest_passed, (share * weight).ravel(), thresholds)[::-1].cumsum()[::-1]
        for share in (truth, 1 - truth)
    )
    rejections, misses = false_alarms[0] - false_alarms, hits[0] - hits
    precision, recall = (hits / (hits + others).clip(1e-7) for others in (false_alarms, misses))
    return [hits, false_alarms, rejections, misses, precision, recall]


def curve(tag: str, rows: Sequence[Any], thresholds: int) -> Summary:
    metadata = for_plugin("pr_curves", PrCurvePluginData(num_thresholds=thresholds))
    return of_one(tag, tensor=_floats(np.stack([array_of(row) for row in rows])), metadata=metadata)


def chart_layout(categories: Mapping[str, Mapping[str, Sequence[Any]]]) -> Summary:
    layout = layout_pb2.Layout()
    for title, charts in categories.items():
        category = layout.category.add(title=title)
        for name, (kind, tags) in charts.items():
            if kind != "Margin":
                category.chart.add(title=name, multiline={"tag": tags})
            elif len(tags) == 3:
                series = dict(zip(("value", "lower", "upper"), tags))
                category.chart.add(title=name, margin={"series": [series]})
            else:
                raise AssertionError(f"The margin chart {name!r} needs 3 tags: value, lower and upper.")
    content = TensorProto(dtype="DT_STRING", string_val=[layout.SerializeToString()], tensor_shape={})
    return of_one("custom_scalars__config__", tensor=content, metadata=for_plugin("custom_scalars"))


def mesh(tag: str, vertices: Any, colors: Any, faces: Any, config: Mapping[str, Any] | None) -> Summary:
    given = {MeshPluginData.VERTEX: vertices, MeshPluginData.FACE: faces, MeshPluginData.COLOR: colors}
    arrays = {part: array_of(value) for part, value in given.items() if value is not None}
    present, summary = mesh_metadata.get_components_bitmask(arrays), Summary()
    for part, array in arrays.items():
        if array.ndim != 3 or array.shape[2] != 3:
            raise ValueError(f"The parts of the mesh {tag!r} need shape (batch, n, 3), not {array.shape}.")
        metadata = mesh_metadata.create_summary_metadata(
            tag, None, part, present, array.shape, json_config=json.dumps(config or {}, sort_keys=True)
        )
        name = mesh_metadata.get_instance_name(tag, part)
        summary.value.add(tag=name, tensor=_floats(array), metadata=metadata)
    return summary
