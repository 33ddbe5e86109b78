"""Sorts a call of a user's kernel into its operands, which are tensors and numbers, and all the rest."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from gradwell.compiler.fingerprint import fingerprint
from gradwell.compiler.frontend.values import leaves
from gradwell.core.shapes import as_float, as_int
from gradwell.core.tensor import Tensor
from gradwell.ops.interchange import from_numpy


@dataclass(frozen=True)
class Variant:
    """What a call has besides its operands. The digest stands for all of it, globals included."""

    digest: str
    function: FunctionType = field(compare=False)
    names: tuple[str, ...] = field(compare=False)  # of the operands, for messages
    # For each operand, the sizes of its last axes that the code needs at compile time.
    fixed_sizes: tuple[tuple[int, ...], ...]
    constants: dict[int, Any] = field(compare=False)  # by position among the arguments

    def arguments(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        """The function's arguments, with these for the operands, which appear among them in order."""
        remaining, count = iter(operands), len(operands) + len(self.constants)
        return tuple(self.constants[at] if at in self.constants else next(remaining) for at in range(count))


class Binder:
    def __init__(self, function: FunctionType) -> None:
        self._function, self._signature = function, inspect.signature(function)

    def bind(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Variant, list[Any]]:
        bound = self._signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        if bound.kwargs:
            raise NotImplementedError(
                f"A kernel can't have the keyword-only parameter `{next(iter(bound.kwargs))}`."
            )
        values = [_as_argument(value) for value in bound.args]
        operands = {at: value for at, value in enumerate(values) if isinstance(value, Tensor | int | float)}
        constants = {at: value for at, value in enumerate(values) if at not in operands}
        digest, names = fingerprint(self._function, constants), tuple(f"argument {at}" for at in operands)
        return Variant(digest, self._function, names, ((),) * len(operands), constants), [*operands.values()]


def _as_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return from_numpy(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int | float) and not isinstance(value, bool):  # perhaps of a subclass, like IntEnum
        return as_int(value) if isinstance(value, int) else as_float(value)
    if not isinstance(value, Tensor) and any(isinstance(leaf, Tensor | np.ndarray) for leaf in leaves(value)):
        raise TypeError("A kernel takes each tensor as an argument of its own, not inside a list or a tuple.")
    return value
