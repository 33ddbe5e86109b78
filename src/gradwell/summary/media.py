"""Summaries of images, figures, video and sound."""

from __future__ import annotations

import io
import math
import sys
import wave
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from tensorboard.compat.proto.summary_pb2 import Summary

from gradwell.core.notices import warn
from gradwell.summary.values import array_of, of_one

_AXES = {2: "HW", 3: "HWC", 4: "NHWC"}
_GRID_COLUMNS = 8


def as_batch(images: Any, dataformats: str) -> np.ndarray:
    """Bytes in the order NHWC, with grey made RGB. Any dtype but uint8 runs from 0 to 1."""
    array, given = array_of(images), dataformats.upper()
    wanted = _AXES.get(array.ndim, "")
    if not wanted or sorted(given) != sorted(wanted):
        raise AssertionError(
            f"dataformats={dataformats!r} doesn't describe an image of shape {array.shape}. It needs one "
            "letter for each axis: HW, CHW or NCHW, in any order."
        )
    shape = array.shape
    array = array.transpose([given.index(axis) for axis in wanted])
    array = array[None, ..., None] if array.ndim == 2 else array[None] if array.ndim == 3 else array
    if not array.size or array.shape[-1] > 4:
        raise TypeError(
            f"An image needs pixels, and 1 to 4 channels. With dataformats={dataformats!r}, the shape "
            f"{shape} has {array.shape[-1]} channels of {array.shape[1]} by {array.shape[2]} pixels."
        )
    if array.dtype != np.uint8:
        array = (np.nan_to_num(array.astype(np.float32)).clip(0, 1) * 255).astype(np.uint8)
    return array.repeat(3, -1) if array.shape[-1] == 1 else array


def tiled(batch: np.ndarray, columns: int, rows: int = 0) -> Image.Image:
    """The images side by side, with black for the cells that are left over."""
    count, height, width, channels = batch.shape
    rows = rows or math.ceil(count / columns)
    cells = np.pad(batch, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    grid = cells.reshape(rows, columns, height, width, channels).swapaxes(1, 2)
    return Image.fromarray(grid.reshape(rows * height, columns * width, channels))


def picture_of(images: Any, dataformats: str) -> Image.Image:
    batch = as_batch(images, dataformats)
    return tiled(batch, min(len(batch), _GRID_COLUMNS))


def encoded(picture: Image.Image, format: str = "PNG", **options: Any) -> bytes:
    picture.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def image(tag: str, picture: Image.Image, data: bytes | None = None) -> Summary:
    sizes = {"height": picture.height, "width": picture.width, "colorspace": len(picture.getbands())}
    return of_one(tag, image=Summary.Image(encoded_image_string=data or encoded(picture), **sizes))


def boxed_image(
    tag: str, picture: Image.Image, boxes: Any, labels: Sequence[Any] | None, rescale: float
) -> Summary:
    """Each box is its left, top, right and bottom, in the pixels of the picture as given."""
    corners = array_of(boxes)
    if corners.size and (corners.ndim != 2 or corners.shape[1] < 4):
        raise ValueError(f"The boxes of {tag!r} need the shape (n, 4), not {corners.shape}.")
    if labels is not None and len(labels) != len(corners):
        warn(f"The image {tag!r} has {len(labels)} labels for {len(corners)} boxes, so none is drawn.")
        labels = None
    size = int(picture.width * rescale), int(picture.height * rescale)
    scaled = picture.resize(size, Image.Resampling.LANCZOS)
    pen = ImageDraw.Draw(scaled)
    for at, box in enumerate(corners):
        (left, right), (top, bottom) = (sorted(map(float, box[axis:4:2] * rescale)) for axis in (0, 1))
        pen.rectangle((left, top, right, bottom), outline="red", width=2)
        if labels is not None:
            pen.rectangle(pen.textbbox((left + 2, top), str(labels[at])), fill="red")
            pen.text((left + 2, top), str(labels[at]), fill="white")
    return image(tag, scaled)


def pixels_of_figure(figure: Any, close: bool) -> np.ndarray:
    """A Matplotlib figure, in the order HWC."""
    figure.savefig(file := io.BytesIO(), format="png", dpi="figure")
    if close and (pyplot := sys.modules.get("matplotlib.pyplot")):  # only that keeps figures open
        pyplot.close(figure)
    return np.asarray(Image.open(file).convert("RGB"))


def video(tag: str, clips: Any, fps: float) -> Summary:
    """An animated GIF of the clips side by side."""
    array = array_of(clips)
    if array.ndim != 5 or not array.size:
        raise ValueError(f"The video {tag!r} needs the shape (clips, frames, C, H, W), not {array.shape}.")
    columns = math.ceil(math.sqrt(len(array)))
    first, *rest = [tiled(as_batch(moment, "NCHW"), columns) for moment in array.swapaxes(0, 1)]
    data = encoded(first, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return image(tag, first, data)


def audio(tag: str, sound: Any, sample_rate: int) -> Summary:
    samples = np.atleast_1d(array_of(sound).squeeze())
    if samples.ndim != 1:
        raise AssertionError(f"The sound {tag!r} must have one channel, and it has shape {samples.shape}.")
    if not (abs(samples) <= 1).all():
        warn(f"The sound {tag!r} is clipped, since it has samples outside -1 to 1.")
    wide = np.nan_to_num(samples.astype(np.promote_types(samples.dtype, np.float32))).clip(-1, 1)
    with wave.open(file := io.BytesIO(), "wb") as track:
        track.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        track.writeframes((wide * 32767).astype(np.int16).tobytes())
    clip = Summary.Audio(sample_rate=sample_rate, num_channels=1, length_frames=len(samples))
    clip.encoded_audio_string, clip.content_type = file.getvalue(), "audio/wav"
    return of_one(tag, audio=clip)
