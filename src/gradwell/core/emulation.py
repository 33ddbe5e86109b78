"""Finds the calls whose dtypes a primitive's kernel can't read, so that they run as other calls.

Kernels compute in bool, integers, float32 and float64. A call in another dtype has no plan, unless its
primitive lists that family of dtypes in `takes_natively`. So dispatch asks here only when it finds no plan,
which costs other calls nothing, and capture asks before it records, so a graph holds the calls that run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradwell.core.dtypes import COMPLEX_NUMBERS, DType
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor

# Takes the arguments of `apply`, and gives what that would.
Emulator = Callable[[Primitive, Sequence[Any], tuple[Any, ...], tuple[Tensor, ...]], Any]

EMULATORS: dict[str, Emulator] = {}  # filled by `ops/widening.py` and `ops/complex_rules.py`


def emulator_for(
    primitive: Primitive, operands: Sequence[Any], parameters: tuple[Any, ...], into: tuple[Tensor, ...]
) -> Emulator | None:
    if any(issubclass(type(each), COMPLEX_NUMBERS) for each in operands):
        return EMULATORS["complex"]
    families = {
        (each if isinstance(each, DType) else each.dtype).family
        for each in (*operands, *parameters, *into)
        if isinstance(each, Tensor | Layout | DType)
    }
    for family in ("complex", "half"):
        if family in families and family not in primitive.takes_natively:
            return EMULATORS[family]
    return None
