"""Splits as TensorFlow Datasets spells them: "train", "train[:10%]", "test[100:-100]" and "train+test"."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import NamedTuple

_EDGE = r"(-?\d+|-?\d+(?:\.\d+)?%)?"
_PART = re.compile(rf"(\w+)(?:\[{_EDGE}:{_EDGE}\])?")
_SPLITS = ("train", "test")

Edge = int | Fraction | None  # a count, a share of the whole, or the end


class Part(NamedTuple):
    split: str
    start: Edge = None
    stop: Edge = None

    def rows(self, count: int) -> slice:
        """A share ends at the nearest example, so that the slices on either side of it meet."""
        edges = (self.start, self.stop)
        rows = slice(*(round(each * count) if isinstance(each, Fraction) else each for each in edges))
        start, stop, _ = rows.indices(count)
        if start > stop:
            raise ValueError(f"This slice of {self.split!r} starts at {start:,}, after its end at {stop:,}.")
        return rows


def _edge(text: str | None) -> Edge:
    if text is None or not text.endswith("%"):
        return None if text is None else int(text)
    share = Fraction(text[:-1]) / 100
    if abs(share) > 1:
        raise ValueError(f"A split's edge lies between -100% and 100%, and not at {text}.")
    return share + 1 if share < 0 else share


def parse(split: str) -> list[Part]:
    if not isinstance(split, str):
        raise TypeError(f"split is a string such as 'train[:10%]', or a list of them, not {split!r}.")
    parts: list[Part] = []
    for text in "".join(split.split()).split("+"):
        if text == "all":
            parts += map(Part, _SPLITS)
        elif (found := _PART.fullmatch(text)) and found[1] in _SPLITS:
            parts.append(Part(found[1], _edge(found[2]), _edge(found[3])))
        else:
            raise ValueError(
                f"{split!r} isn't a split. There are 'train', 'test' and 'all', slices such as 'train[90%:]' "
                "and 'test[:500]', and sums such as 'train[:10%]+test'."
            )
    return parts
