"""The table of operations. Each module here has the `ROWS` of one family, and `test_table.py` runs them."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass

FLOATS = ("float32", "float64")
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
ALL = ("bool", *INTEGERS, *FLOATS)

# Shapes for one operand and for two: ragged, large enough for whole vectors, empty and 0-d.
ONE = [[(3, 37)], [(2, 3, 4, 5)], [(0, 3)], [()]]
TWO = [[(3, 37), (3, 37)], [(2, 3, 4, 5), (3, 1, 5)], [(4, 1), (9,)], [(0, 3), (3,)], [(5,), ()], [(), ()]]


@dataclass(frozen=True)
class Fixed:
    """An operand that is used as it is, in every dtype and layout: indices, a mask, targets."""

    array: object


@dataclass(frozen=True)
class Row:
    name: str
    call: Callable  # (module, *tensors), where the module is `torch` or `gradwell`
    samples: Sequence[Sequence]  # for each sample, a shape or a `Fixed` for each operand
    dtypes: Sequence[str] = ALL
    low: float = -4.0  # the range of the operands' values
    high: float = 4.0
    order: int = 2  # of the derivatives that are compared
    nonfinite: bool = True  # whether results also agree on NaN and infinite operands
    strides: bool = True  # whether results have PyTorch's strides


def all_rows():
    modules = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    return [row for module in modules for row in module.ROWS]
