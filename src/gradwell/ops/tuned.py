"""Elementwise primitives whose operands can't all be either a tensor or a number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from gradwell.core.dtypes import DType
from gradwell.core.layout import Layout
from gradwell.ops.checks import require_tensors
from gradwell.ops.elementwise import Elementwise, Takes


def _not_for_settings() -> NoReturn:
    raise TypeError("A tensor that requires gradients was given where an operation takes a number.")


class Tuned(Elementwise):
    """The first `tensors` operands give the dtype. The others are settings, such as a slope or a bound.

    Settings are converted to that dtype. The list of derivatives may stop before the settings.
    """

    def __init__(self, *arguments: Any, takes: Takes = "floats", tensors: int = 1, **options: Any) -> None:
        super().__init__(*arguments, takes=takes, **options)
        self.tensors = tensors
        if isinstance(self.derivatives, list):
            self.derivatives += [_not_for_settings] * (len(self.operand_names) - len(self.derivatives))

    def computing_dtype(self, operands: Sequence[Any]) -> DType:
        require_tensors(self.name, *operands[: self.tensors])
        return super().computing_dtype(operands[: self.tensors])


class WithTensor(Elementwise):
    """One at least of the first `among` operands is a tensor."""

    def __init__(self, *arguments: Any, among: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.among = among

    def computing_dtype(self, operands: Sequence[Any]) -> DType:
        if not any(isinstance(operand, Layout) for operand in operands[: self.among]):
            require_tensors(self.name, operands[0])
        return super().computing_dtype(operands)
