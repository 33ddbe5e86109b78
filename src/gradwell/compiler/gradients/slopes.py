"""The derivative of each operation of `ir.Compute`. Those of `exp` and its kin are in `maths/derivatives.py`.

A gradient that is zero contributes zero, whatever it would be multiplied by. So a NaN in a value that a
branch, a `min` or a later store has discarded stays out of the result.
"""

import math
from collections.abc import Sequence

from gradwell.compiler.builder import Builder, known
from gradwell.compiler.ir import Value


def slopes(
    builder: Builder, operation: str, operands: Sequence[Value], result: Value, grad: Value
) -> Sequence[Value | None]:
    """What the gradient of a result adds to that of each operand."""
    do, zero = builder.compute, builder.constant(0, grad.type)

    def unless_zero(term: Value) -> Value:
        return do("select", do("eq", grad, zero), zero, term)

    def times(factor: Value) -> Value:
        term = do("mul", grad, factor)
        return term if known(factor) is not None and math.isfinite(known(factor)) else unless_zero(term)

    def either(takes_first: Value) -> list[Value]:
        return [do("select", takes_first, grad, zero), do("select", takes_first, zero, grad)]

    match operation, operands:
        case "add", _:
            return grad, grad
        case "sub", _:
            return grad, do("neg", grad)
        case "neg", _:
            return [do("neg", grad)]
        case "cast", [source]:
            return [builder.cast(grad, source.type)]
        case "mul" | "fma", [a, b, *_]:
            return times(b), times(a), grad
        case "div", [a, b]:
            share = do("mul", grad, result) if known(a) == 1 else do("div", grad, b)
            return unless_zero(share), unless_zero(do("neg", do("mul", share, result)))
        case "sqrt", _:
            # The kernel often has this reciprocal already.
            inverse = do("div", builder.constant(1, grad.type), result)
            return [times(do("mul", inverse, builder.constant(0.5, grad.type)))]
        case "abs", [a]:
            is_zero, sign = do("eq", a, zero), do("copysign", builder.constant(1, a.type), a)
            return [do("select", is_zero, zero, times(sign))]
        case "copysign", [a, b]:
            signs = [do("copysign", builder.constant(1, a.type), each) for each in (a, b)]
            return [do("mul", grad, do("mul", *signs))]
        case "min" | "max" | "minimum" | "maximum", [a, b]:
            return either(do("lt", b, a) if operation.startswith("min") else do("lt", a, b))[::-1]
        case "select", [condition, _, _]:
            return None, *either(condition)
    raise AssertionError(f"`{operation}` has no derivative")
