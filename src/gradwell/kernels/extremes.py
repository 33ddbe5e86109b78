"""`min` and `max` for kernel builders.

In an export a size may be a symbol (`graph/symbols.py`). Python's own would compare it, and each comparison
doubles the cases that the export holds. These give an expression instead.
"""

from collections.abc import Callable
from typing import Any


def least(a: int, b: int) -> int:
    return _extreme(min, a, b)


def greatest(a: int, b: int) -> int:
    return _extreme(max, a, b)


def _extreme(pick: Callable[[int, int], int], a: Any, b: Any) -> int:
    if hasattr(a, "combined"):
        return a.combined(pick.__name__, b)
    return b.combined(pick.__name__, a) if hasattr(b, "combined") else pick(a, b)
