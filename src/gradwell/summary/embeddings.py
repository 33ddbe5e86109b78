"""The files of TensorBoard's projector, which lie beside the events."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import text_format
from tensorboard.compat import tf  # TensorBoard's own file layer, which also opens remote folders
from tensorboard.plugins.projector.projector_config_pb2 import EmbeddingInfo, ProjectorConfig

from gradwell.core.tensor import Tensor
from gradwell.summary import media
from gradwell.summary.names import single_folder
from gradwell.summary.values import array_of

_CONFIG = "projector_config.pbtxt"
_SEPARATORS = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})


def _cell(label: Any) -> str:
    """The projector's TSV has no quoting, and a blank line would move every later label to another point."""
    text = str(label.tolist() if isinstance(label, Tensor) else label).translate(_SEPARATORS)
    return text if text.strip() else f'"{text}"'


def _label_table(labels: Sequence[Any], header: Sequence[str] | None) -> bytes:
    if not header:
        return "".join(f"{_cell(label)}\n" for label in labels).encode()
    rows = [[row] if isinstance(row, str) or not np.iterable(row) else list(row) for row in labels]
    for at, row in enumerate(rows):
        if len(row) != len(header):
            raise AssertionError(f"metadata_header has {len(header)} columns, and row {at} has {len(row)}.")
    # The projector takes the first line for a header only if it has several columns.
    lines = [header, *rows] if len(header) > 1 else rows
    return "".join("\t".join(map(_cell, line)) + "\n" for line in lines).encode()


def _write(path: str, data: bytes) -> None:
    tf.io.gfile.makedirs(os.path.dirname(path))
    with tf.io.gfile.GFile(path, "wb") as file:
        file.write(data)


def write_embedding(
    log_dir: str, tag: str, step: int, points: Any, labels: Any, header: Sequence[str] | None, images: Any
) -> None:
    """It replaces an embedding of the same tag and step, and keeps those of earlier writers."""
    matrix = array_of(points)
    if matrix.ndim != 2:
        raise AssertionError(f"An embedding needs the shape (points, features), not {matrix.shape}.")
    for name, given in ("metadata", labels), ("label_img", images):
        if given is not None and len(given) != len(matrix):
            raise AssertionError(f"The embedding has {len(matrix)} points, and {name} has {len(given)}.")
    folder = f"{step:05}/{single_folder(tag)}"
    entry = EmbeddingInfo(tensor_name=f"{tag}:{step:05}", tensor_path=f"{folder}/tensors.tsv")
    np.savetxt(numbers := io.BytesIO(), matrix.astype(np.float64), "%s", "\t")
    files = {entry.tensor_path: numbers.getvalue()}
    if labels is not None:
        entry.metadata_path = f"{folder}/metadata.tsv"
        files[entry.metadata_path] = _label_table(labels, header)
    if images is not None:
        batch, side = media.as_batch(images, "NCHW"), math.ceil(math.sqrt(len(matrix)))
        entry.sprite.image_path = f"{folder}/sprite.png"
        entry.sprite.single_image_dim.extend([batch.shape[2], batch.shape[1]])
        files[entry.sprite.image_path] = media.encoded(media.tiled(batch, side, side))
    config = _read_config(os.path.join(log_dir, _CONFIG))
    others = [each for each in config.embeddings if each.tensor_name != entry.tensor_name]
    config.ClearField("embeddings")
    config.embeddings.extend([*others, entry])
    files[_CONFIG] = text_format.MessageToBytes(config)  # last, so that it never names a missing file
    for name, data in files.items():
        _write(os.path.join(log_dir, name), data)


def _read_config(path: str) -> ProjectorConfig:
    if not tf.io.gfile.exists(path):
        return ProjectorConfig()
    with tf.io.gfile.GFile(path, "rb") as file:
        return text_format.Parse(file.read(), ProjectorConfig())
