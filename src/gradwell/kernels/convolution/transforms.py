"""The transforms of Winograd's F(4x4, 3x3), in the notation of Lavin and Gray (2016).

A 4x4 tile of outputs is `At (G g Gt * Bt d B) A`, for a 3x3 filter `g` and a 6x6 tile of inputs `d`. The
points are 0, +-3/4, +-3/2 and infinity, whose error is a quarter of that of the usual 0, +-1 and +-2.
Each function here is one of those matrices times a column of vectors.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from gradwell.compiler.language import Vector, fma

TILE, FILTER, POINTS = 4, 3, 6
POSITIONS = POINTS * POINTS

Column: TypeAlias = Sequence[Vector]

_NEAR, _FAR = 0.75, 1.5
_NEAR2, _FAR2 = _NEAR**2, _FAR**2
# For each point, one over the product of its distances to the other finite points.
_AT_ZERO = 1 / (_NEAR2 * _FAR2)
_AT_NEAR = 1 / (2 * _NEAR2 * (_NEAR2 - _FAR2))
_AT_FAR = 1 / (2 * _FAR2 * (_FAR2 - _NEAR2))


def _plus_and_minus(even: Vector, point: float, odd: Vector) -> Column:
    return fma(odd, point, even), fma(-odd, point, even)


def spread_input(d: Column) -> Column:
    """Bt: 6 to 6."""
    ends = [fma(d[i], _NEAR2 * _FAR2, fma(-d[i + 2], _NEAR2 + _FAR2, d[i + 4])) for i in (0, 1)]
    near = _plus_and_minus(fma(-d[2], _FAR2, d[4]), _NEAR, fma(-d[1], _FAR2, d[3]))
    far = _plus_and_minus(fma(-d[2], _NEAR2, d[4]), _FAR, fma(-d[1], _NEAR2, d[3]))
    return ends[0], *near, *far, ends[1]


def spread_filter(g: Column) -> Column:
    """G: 3 to 6."""
    near = _plus_and_minus(fma(g[2], _NEAR2, g[0]) * _AT_NEAR, _NEAR * _AT_NEAR, g[1])
    far = _plus_and_minus(fma(g[2], _FAR2, g[0]) * _AT_FAR, _FAR * _AT_FAR, g[1])
    return g[0] * _AT_ZERO, *near, *far, g[2]


def spread_output(y: Column) -> Column:
    """A: 4 to 6."""
    near = _plus_and_minus(fma(y[2], _NEAR2, y[0]), _NEAR, fma(y[3], _NEAR2, y[1]))
    far = _plus_and_minus(fma(y[2], _FAR2, y[0]), _FAR, fma(y[3], _FAR2, y[1]))
    return y[0], *near, *far, y[3]


def fold_output(m: Column) -> Column:
    """At: 6 to 4."""
    near_even, near_odd, far_even, far_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + near_even + far_even,
        fma(near_odd, _NEAR, far_odd * _FAR),
        fma(near_even, _NEAR2, far_even * _FAR2),
        fma(near_odd, _NEAR * _NEAR2, fma(far_odd, _FAR * _FAR2, m[5])),
    )


def fold_filter(u: Column) -> Column:
    """Gt: 6 to 3."""
    near_even, near_odd, far_even, far_odd = u[1] + u[2], u[1] - u[2], u[3] + u[4], u[3] - u[4]
    return (
        fma(near_even, _AT_NEAR, fma(far_even, _AT_FAR, u[0] * _AT_ZERO)),
        fma(near_odd, _NEAR * _AT_NEAR, far_odd * (_FAR * _AT_FAR)),
        fma(near_even, _NEAR2 * _AT_NEAR, fma(far_even, _FAR2 * _AT_FAR, u[5])),
    )


def on_both_axes(
    transform: Callable[[Column], Column],
    size: int,
    read: Callable[[int, int], Vector],
    write: Callable[[int, int, Vector], None],
) -> Vector:
    """Transform the columns and then the rows of a square. The result is the sum of all that it wrote."""
    columns = [transform([read(i, j) for i in range(size)]) for j in range(size)]
    total: Vector = 0
    for i, row in enumerate(zip(*columns)):
        results = transform(row)
        for j, value in enumerate(results):
            write(i, j, value)
        total += sum(results[1:], results[0])
    return total
