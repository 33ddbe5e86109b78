"""Elementwise primitives with settings: numbers, such as a slope or a bound, that promote nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradwell.core.dtypes import DType
from gradwell.ops.checks import require_tensors
from gradwell.ops.elementwise import Elementwise, Takes


class Tuned(Elementwise):
    """The first `tensors` operands give the dtype, and the others are converted to it."""

    def __init__(self, *arguments: Any, takes: Takes = "floats", tensors: int = 1, **options: Any) -> None:
        super().__init__(*arguments, takes=takes, **options)
        self.tensors = tensors

    def computing_dtype(self, operands: Sequence[Any]) -> DType:
        require_tensors(self.name, *operands[: self.tensors])
        return super().computing_dtype(operands[: self.tensors])
