"""Elementwise primitives with settings: numbers, such as a slope or a bound, that promote nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from gradwell.core.dtypes import DType
from gradwell.ops.checks import require_tensors
from gradwell.ops.elementwise import Elementwise, Takes


def _not_for_settings() -> NoReturn:
    raise TypeError("A tensor that requires gradients was given where an operation takes a number.")


class Tuned(Elementwise):
    """The first `tensors` operands give the dtype, and the others are converted to it.

    The list of derivatives may stop before the settings.
    """

    def __init__(self, *arguments: Any, takes: Takes = "floats", tensors: int = 1, **options: Any) -> None:
        super().__init__(*arguments, takes=takes, **options)
        self.tensors = tensors
        if isinstance(self.derivatives, list):
            self.derivatives += [_not_for_settings] * (len(self.operand_names) - len(self.derivatives))

    def computing_dtype(self, operands: Sequence[Any]) -> DType:
        require_tensors(self.name, *operands[: self.tensors])
        return super().computing_dtype(operands[: self.tensors])
