"""Functions of one component that keep its precision, in plain Python as in a kernel."""

import numpy as np

from gradwell.compiler.language import Number, gradient_of, select


def apply(name: str, x: Number) -> Number:
    """The function of this name in `compiler.maths`. An error gives NaN or infinity."""
    if hasattr(x, "apply"):  # a number of an interpreted kernel
        return x.apply(name)
    with np.errstate(all="ignore"):
        result = getattr(np, name)(x * 1.0)
    return result if isinstance(x, np.floating) else result.item()


def is_replay() -> bool:
    """Whether this is the copy of a kernel that its gradient runs."""
    return False


def length(square: Number) -> Number:
    """A square root whose gradient at zero is zero."""
    return apply("sqrt", square)


@gradient_of(length)
def _length_gradient(square: Number, result: Number, grad: Number) -> Number:
    return select(result == 0, 0.0, 0.5 * grad / result)


def direction(x: Number, y: Number) -> tuple[Number, Number]:
    """The cosine and sine of a point's angle, which is 0 at the origin. Nothing overflows or underflows."""
    largest = max(abs(x), abs(y))
    is_origin = (x == 0) & (y == 0)
    scale = select(is_origin, 1.0, largest)
    x, y = select(is_origin, 1.0, x / scale), y / scale
    radius = apply("sqrt", x * x + y * y)
    return x / radius, y / radius
