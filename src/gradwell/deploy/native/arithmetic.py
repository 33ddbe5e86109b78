"""The scalar arithmetic that the driver leaves to Python, for an export, which has none.

It has Python's meaning, and where Python would raise, or go past 64 bits, a check fails.
"""

from gradwell.compiler import maths
from gradwell.compiler.language import Buffer, Number
from gradwell.compiler.types import float64, int64
from gradwell.runtime.kernel import kernel

_SAFE = 2.0**62


@kernel
def calculate(operation: str, a: Number, b: Number, out: Buffer) -> None:
    """An operation on one number gets it twice."""
    if out.dtype.is_float:
        out[0] = _on_floats(operation, float64(a), float64(b))
    elif operation == "int":
        _require(abs(float64(a)) < _SAFE)
        out[0] = int64(a)
    else:
        out[0] = _on_integers(operation, a, b)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("A graph's arithmetic has no result.")


def _on_floats(operation: str, a: float, b: float) -> float:
    if operation in ("floordiv", "mod"):
        _require(b != 0)
        return a // b if operation == "floordiv" else a % b
    if operation == "pow":
        power = a**b
        _require(maths.isfinite(power) or not (maths.isfinite(a) and maths.isfinite(b)))
        return power
    if operation == "sqrt":
        _require(not a < 0)
        return maths.sqrt(a)
    return abs(a) if operation == "abs" else min(a, b) if operation == "min" else max(a, b)


def _on_integers(operation: str, a: int, b: int) -> int:
    if operation == "abs":
        _require(a > int64.lowest)
        return abs(a)
    if operation in ("and_", "or_", "xor"):
        return a & b if operation == "and_" else a | b if operation == "or_" else a ^ b
    _require(b >= 0)
    if operation == "rshift":
        return a >> b
    if operation == "lshift":
        _require(a << b >> b == a)
        return a << b
    _require(abs(float64(a) ** float64(b)) < _SAFE)
    return a**b
