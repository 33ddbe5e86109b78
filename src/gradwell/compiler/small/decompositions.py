"""Polar and singular value decompositions of 2 by 2 and 3 by 3 matrices, without a branch."""

from __future__ import annotations

from typing import Any

from gradwell.compiler import small  # not its names: `Mat` imports this file
from gradwell.compiler.language import Number, gradient_of, select, type_of
from gradwell.compiler.small.scalars import direction, is_replay

_SWEEPS = {32: 4, 64: 5}  # by the float's bits; convergence is quadratic
_EPSILON = {32: 2.0**-23, 64: 2.0**-52}


def _rotation(cosine: Number, sine: Number) -> small.Mat:
    return small.Mat([[cosine, -sine], [sine, cosine]])


def _turned(cosine: Number, sine: Number, a: Any, b: Any) -> tuple[Any, Any]:
    return cosine * a + sine * b, cosine * b - sine * a


def _major_axis(a: Number, b: Number, d: Number) -> tuple[Number, Number]:
    """The eigenvector of [[a, b], [b, d]] that has the larger eigenvalue."""
    cosine, sine = direction(a - d, 2 * b)  # of twice its angle
    return direction(select(cosine < 0, sine, 1 + cosine), select(cosine < 0, 1 - cosine, sine))


def _orthogonalized(a: Any, b: Any, p: Any, q: Any) -> tuple[Any, ...]:
    """Two columns turned until they are orthogonal and the first is longer, and two more turned alike."""
    cosine, sine = _major_axis(a.dot(a), a.dot(b), b.dot(b))
    return *_turned(cosine, sine, a, b), *_turned(cosine, sine, p, q)


def _eliminated(column: int, a: Any, b: Any, p: Any, q: Any) -> tuple[Any, ...]:
    """Two rows turned until the second is zero in a column, and two more turned alike."""
    cosine, sine = direction(a[column], b[column])
    return *_turned(cosine, sine, a, b), *_turned(cosine, sine, p, q)


def nearest_rotation(m: small.Mat) -> small.Mat:
    if len(m) == 2:
        return _rotation(*direction(m[0, 0] + m[1, 1], m[1, 0] - m[0, 1]))
    return _nearest_in_space(m)


def _nearest_in_space(m: small.Mat) -> small.Mat:
    u, _, v = _decomposed(m)
    return u @ v.T


@gradient_of(_nearest_in_space)
def _nearest_gradient(m: small.Mat, rotation: small.Mat, grad: small.Mat) -> small.Mat:
    """With S the stretch, a torque turns the rotation about the axis `(trace(S) - S).inverse() @ torque`."""
    scale, turn = _scale_of(m), rotation.T @ grad
    stretch = rotation.T @ (m / scale)
    inertia = small.Mat.identity(3) * stretch.trace() - stretch
    torque = small.Vec(turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1])
    x, y, z = (inertia.inverse() @ torque / scale).where(inertia.det() != 0, 0.0)
    return rotation @ small.Mat([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def _scale_of(m: small.Mat) -> Number:
    largest = abs(m).max()
    return select(largest == 0, 1.0, largest)


def _decomposed(m: small.Mat) -> tuple[small.Mat, small.Vec, small.Mat]:
    if len(m) == 2:
        rotation = nearest_rotation(m)
        s = rotation.T @ m
        v = _rotation(*_major_axis(s[0, 0], s[0, 1], s[1, 1]))
        return rotation @ v, small.Vec([axis.dot(s @ axis) for axis in v.T]), v
    # Hestenes' method makes the columns of m @ V orthogonal, and Givens rotations then split off U.
    scale = _scale_of(m)
    a, b, c = (m / scale).T
    v0, v1, v2 = u0, u1, u2 = small.Mat.identity(3)
    for _ in range(_SWEEPS[type_of(scale).bits]):
        a, b, v0, v1 = _orthogonalized(a, b, v0, v1)
        a, c, v0, v2 = _orthogonalized(a, c, v0, v2)
        b, c, v1, v2 = _orthogonalized(b, c, v1, v2)
    a, b, c = small.Mat(a, b, c).T
    a, b, u0, u1 = _eliminated(0, a, b, u0, u1)
    a, c, u0, u2 = _eliminated(0, a, c, u0, u2)
    b, c, u1, u2 = _eliminated(1, b, c, u1, u2)
    return small.Mat(u0, u1, u2).T, small.Vec(a[0], b[1], c[2]) * scale, small.Mat(v0, v1, v2).T


def svd(m: small.Mat) -> tuple[small.Mat, small.Vec, small.Mat]:
    return _parted(m) if is_replay() else _decomposed(m)


def _parted(m: small.Mat) -> tuple[small.Mat, small.Vec, small.Mat]:
    """The decomposition with singular values that nearly coincide moved apart, by the root of epsilon.

    The gradient of `U @ diag(f(sigma)) @ V.T` holds `(f(a) - f(b)) / (a - b)`, and no rule could find its
    limit at a == b, since none sees f. So it is taken at a matrix close by, where the quotient has half of
    its digits.
    """
    u, sigma, v = _decomposed(m)
    epsilon = _EPSILON[type_of(sigma[0]).bits]
    middle = sigma[1] if len(m) == 3 else (sigma[0] + abs(sigma[1])) / 2
    gap = epsilon**0.5 * middle + epsilon * _scale_of(m)
    middle = max(middle, 2 * gap)
    first, last = max(sigma[0], middle + gap), min(max(sigma[-1], gap - middle), middle - gap)
    return u, small.Vec([first, middle, last] if len(m) == 3 else [first, last]), v


@gradient_of(_parted)
def _svd_gradient(m: small.Mat, result: Any, grad: Any) -> small.Mat:
    """U and V turning together are divided by a difference of singular values, and apart by a sum."""
    (u, sigma, v), n = result, len(m)
    by_u, by_v = u.T @ grad[0], v.T @ grad[2]

    def entry(i: int, j: int) -> Number:
        p, q = by_u[i, j] - by_u[j, i], by_v[i, j] - by_v[j, i]
        return ((p + q) / (sigma[j] - sigma[i]) + (p - q) / (sigma[j] + sigma[i])) / 2

    return u @ small.Mat([[grad[1][i] if i == j else entry(i, j) for j in range(n)] for i in range(n)]) @ v.T
