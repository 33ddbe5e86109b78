"""A sheet of test images, each above what the demo's network took it for."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

import numpy as np

import gradwell as gw
from gradwell.core.extras import needing_extra

with needing_extra("data", "The picture of predictions"):
    from PIL import Image, ImageDraw, ImageFont

from gradwell.vision.transforms.functional import to_pil_image

_COLUMNS, _MOST = 8, 32
_SIDE, _GAP, _LINE = 112, 12, 17  # pixels
_FONT = ImageFont.load_default(13)
_RIGHT, _WRONG = "#146c2e", "#c5221f"


def _caption(classes: Sequence[str], label: int, prefix: str = "") -> str:
    """Pillow's own font has little beyond ASCII. So accents go, and other scripts give way to a number."""
    letters = [
        each for each in unicodedata.normalize("NFKD", classes[label]) if not unicodedata.combining(each)
    ]
    name = " ".join("".join(letters).split())
    text = prefix + (name if name.isascii() else f"class {label}")
    if _FONT.getlength(text) <= _SIDE:
        return text
    while _FONT.getlength(f"{text}...") > _SIDE:
        text = text[:-1]
    return f"{text}..."


def draw(images: gw.Tensor, labels: gw.Tensor, guesses: gw.Tensor, classes: Sequence[str]) -> Image.Image:
    """The images are spread evenly over the set. A wrong guess is red, with the right answer below it."""
    chosen = np.linspace(0, len(images) - 1, min(len(images), _MOST)).astype(int).tolist()
    columns, across, down = min(len(chosen), _COLUMNS), _SIDE + _GAP, _SIDE + 2 * _LINE + _GAP
    sheet = Image.new("RGB", (columns * across + _GAP, -(-len(chosen) // columns) * down + _GAP), "white")
    pen = ImageDraw.Draw(sheet)
    for place, index in enumerate(chosen):
        left, top = place % columns * across + _GAP, place // columns * down + _GAP
        sheet.paste(to_pil_image(images[index]).resize((_SIDE, _SIDE), Image.Resampling.NEAREST), (left, top))
        guess, label = int(guesses[index]), int(labels[index])
        lines = [(_caption(classes, guess), _RIGHT if guess == label else _WRONG)]
        lines += [] if guess == label else [(_caption(classes, label, "is "), "black")]
        for row, (text, color) in enumerate(lines):
            pen.text((left, top + _SIDE + 2 + row * _LINE), text, color, _FONT)
    return sheet
