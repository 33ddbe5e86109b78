"""The attributes that convolutions and poolings share, and a view of the windows that they describe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gradwell import ops
from gradwell.core.dtypes import Scalar
from gradwell.core.tensor import Tensor
from gradwell.graph.symbols import maximum

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
PerAxis = list[int] | None


class Windows(NamedTuple):
    """Each field has a number for each spatial axis."""

    taps: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    @classmethod
    def of(cls, taps: Sequence[int], strides: PerAxis, dilations: PerAxis, pads: PerAxis) -> Windows:
        count = len(taps)
        ones, pads = [1] * count, pads or [0] * 2 * count
        windows = cls(list(taps), strides or ones, dilations or ones, pads[:count], pads[count:])
        if {*map(len, windows)} != {count} or min(sum(windows[:3], [1])) < 1 or min(pads, default=0) < 0:
            raise ValueError(f"A kernel of {taps} can't have {strides=}, {dilations=} and {pads=}.")
        return windows

    @property
    def reaches(self) -> list[int]:
        return [(count - 1) * gap + 1 for count, gap in zip(self.taps, self.dilations)]

    def padded_by(self, totals: Sequence[int], is_upper: bool) -> Windows:
        """With so much padding along each axis. `is_upper` puts an odd one at the end."""
        halves, rests = [total // 2 for total in totals], [total - total // 2 for total in totals]
        return self._replace(before=halves if is_upper else rests, after=rests if is_upper else halves)

    def over(self, sizes: Sequence[int], auto_pad: str) -> Windows:
        """With the padding that `auto_pad` asks for. A graph then serves the sizes that need the same."""
        if len(sizes) != len(self.taps):
            raise ValueError(f"A kernel of {self.taps} can't slide over the sizes {tuple(sizes)}.")
        if auto_pad == "NOTSET":
            return self
        totals = [
            0 if auto_pad == "VALID" else int(maximum(reach - 1 - (size - 1) % stride, 0))
            for size, stride, reach in zip(sizes, self.strides, self.reaches)
        ]
        return self.padded_by(totals, auto_pad == "SAME_UPPER")

    def pad(self, x: Tensor, value: Scalar = 0) -> Tensor:
        widths = [width for sides in zip(self.before[::-1], self.after[::-1]) for width in sides]
        return ops.constant_pad_nd(x, widths, value) if any(widths) else x

    def view(self, padded: Tensor) -> Tensor:
        """The spatial axes, which are the last, count the windows. As many new ones run over each."""
        first = padded.ndim - len(self.taps)
        for axis, (reach, stride, gap) in enumerate(zip(self.reaches, self.strides, self.dilations), first):
            padded = padded.unfold(axis, reach, stride)[..., ::gap]
        return padded
