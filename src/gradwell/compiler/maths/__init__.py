"""Maths functions in the kernel language."""

import math
from collections.abc import Callable
from typing import Any

from gradwell.compiler.language import Number, instruction


def sqrt(x: Number) -> Number:
    return instruction("sqrt", x)


# What a call of Python's `math` module becomes, and the functions that round a float to an integer.
MATH_MODULE: dict[Any, Callable[..., Number]] = {math.sqrt: sqrt}
ROUNDING: dict[Any, Callable[..., Number]] = {}
