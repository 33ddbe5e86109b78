"""Vectors and matrices of a size that is known at compile time.

Constructors, indexing, elementwise operators and the functions above `Small` are run by the front end
itself, on its own values. Every other method is in the kernel language, and is inlined.
"""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwell.compiler.errors import Unsupported
from gradwell.compiler.fingerprint import is_array
from gradwell.compiler.language import Number, maximum, minimum, select, type_of
from gradwell.compiler.small import decompositions
from gradwell.compiler.small.scalars import apply, length

MAX_SIZE = 16  # of an axis: every component is compiled separately


class ShapeError(Unsupported, ValueError):
    def __str__(self) -> str:
        return f"{self.problem} {self.repair}"


def shape_of(value: Any) -> tuple[int, ...]:
    """That of a vec, a mat or a sequence that could be one. A number's is empty."""
    if not isinstance(value, tuple | list):
        return value.shape if isinstance(value, np.ndarray) else ()
    inner = set(map(shape_of, value))
    if len(inner) > 1:
        raise ShapeError("these rows differ in length.", "Give every row the same number of components.")
    return (len(value), *next(iter(inner), ()))


def require(holds: bool, needs: str, *values: Any) -> None:
    if not holds:
        shapes = " and ".join(str(shape) if shape else "a number" for shape in map(shape_of, values))
        raise ShapeError(f"{needs}, but got {shapes}.", "Check the sizes of the vecs and mats.")


def require_condition(is_bool: bool) -> None:
    if not is_bool:
        raise ShapeError(
            "the condition of `where` must be boolean.",
            "The order is `a.where(condition, b)`. Make a condition of numbers with a comparison.",
        )


def _choose(condition: Number, if_true: Number, if_false: Number) -> Number:
    require_condition(type_of(condition).is_bool)
    return select(condition, if_true, if_false)


def fitted(place: Any, value: Any) -> Any:
    """A copy of the value in the shape of a place, which a number fills."""
    return elementwise(lambda _, x: x, place, value)


def elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of each set of components. A number stands for itself in every place."""
    shapes = list(map(shape_of, operands))
    shape = max(shapes)
    if not shape:
        return function(*operands)
    require(set(shapes) <= {shape, ()}, "this works on equal shapes and on numbers", *operands)
    spread = [operand if has else [operand] * shape[0] for operand, has in zip(operands, shapes)]
    return (Vec if len(shape) == 1 else Mat)([elementwise(function, *parts) for parts in zip(*spread)])


def _operator(function: Callable[..., Any]) -> Any:
    return lambda *operands: elementwise(function, *operands)


def _operators(function: Callable[..., Any]) -> Any:
    return _operator(function), _operator(lambda a, b: function(b, a))


def _maths(name: str) -> Any:
    return lambda self: elementwise(lambda x: apply(name, x), self)


def _total(terms: Sequence[Number]) -> Number:
    return sum(terms[1:], terms[0])  # 0 + x isn't x when x is -0.0, so LLVM would keep the addition


class Small(list[Any]):
    """What vectors and matrices share. `<` and its kin compare each component, and `==` the whole."""

    __array_ufunc__ = None  # a NumPy scalar leaves `2 * v` to us

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __pow__, __rpow__ = _operators(operator.pow)
    __iadd__, __imul__ = __add__, __mul__  # `v += w` makes a new value, as it does for a number
    __neg__, __pos__, __abs__ = _operator(operator.neg), _operator(operator.pos), _operator(abs)
    __floor__, __ceil__ = _operator(math.floor), _operator(math.ceil)
    __trunc__, __round__ = _operator(math.trunc), _operator(round)
    __lt__, __gt__ = _operators(operator.lt)
    __le__, __ge__ = _operators(operator.le)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)

    sqrt, exp, log, sin, cos, tan, tanh = map(_maths, ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh"))
    floor, ceil, trunc, round = map(_maths, ("floor", "ceil", "trunc", "round"))

    def __repr__(self) -> str:
        return f"{type(self).__name__.lower()}({np.array(self).tolist()})"

    @property
    def shape(self) -> tuple[builtins.int, ...]:
        return shape_of(self)

    def _components(self) -> list[Number]:
        return list(self) if len(self.shape) == 1 else [x for row in self for x in row]

    def copy(self) -> Any:
        return elementwise(lambda x: x, self)

    def int(self) -> Any:
        """Each component rounded towards zero, as an integer."""
        return elementwise(int, self)

    long = int

    def float(self) -> Any:
        return self * 1.0

    def abs(self) -> Any:
        return abs(self)

    def minimum(self, other: Any) -> Any:
        return elementwise(minimum, self, other)

    def maximum(self, other: Any) -> Any:
        return elementwise(maximum, self, other)

    def clamp(self, min: Any = None, max: Any = None) -> Any:
        raised = self.copy() if min is None else self.maximum(min)
        return raised if max is None else raised.minimum(max)

    def where(self, condition: Any, other: Any) -> Any:
        """Each component where the condition holds, and elsewhere `other`."""
        return elementwise(_choose, condition, self, other)

    def any(self) -> Number:
        return any(self._components())

    def all(self) -> Number:
        return all(self._components())

    def sum(self) -> Number:
        return _total(self._components())

    def prod(self) -> Number:
        return math.prod(self._components())

    def min(self) -> Number:
        return min(self._components())

    def max(self) -> Number:
        return max(self._components())

    def norm_sqr(self) -> Number:
        return (self * self).sum()

    def norm(self, eps: Number = None) -> Number:
        """`sqrt(norm_sqr() + eps)`. Its gradient at the origin is zero."""
        return length(self.norm_sqr() if eps is None else self.norm_sqr() + eps)

    def __matmul__(self, other: Any) -> Any:
        inner = shape_of(other)[:1]
        require(inner == self.shape[-1:], "`@` needs equal inner sizes", self, other)
        if len(self.shape) == 1:
            return _total([x * part for x, part in zip(self, other)])
        rows = [row @ other for row in self]
        return Vec(rows) if len(shape_of(other)) == 1 else Mat(rows)


def _component(position: int) -> Any:
    return property(lambda self: self[position], lambda self, value: self.__setitem__(position, value))


class Vec(Small):
    """A vector of up to 16 numbers: `gw.vec(x, y)` or `gw.vec([x, y])`. Arithmetic is elementwise.

    >>> gw.vec(3, 4).norm()
    5.0
    """

    x, y, z, w = map(_component, range(4))

    def __init__(self, *components: Any) -> None:
        is_listed = len(components) == 1 and shape_of(components[0])
        super().__init__(components[0] if is_listed else components)
        is_vector = len(self.shape) == 1 and 0 < len(self) <= MAX_SIZE
        require(is_vector, f"a vec takes 1 to {MAX_SIZE} numbers", self)
        if any(map(is_array, self)):
            raise TypeError(
                "A vec holds numbers. Pass the tensor to the kernel, and load it there with `t[()]`."
            )

    def __getitem__(self, index: Any) -> Any:
        return Vec(list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, fitted(self[index], value) if isinstance(index, slice) else value)

    @staticmethod
    def zero(n: int) -> Vec:
        return Vec([0.0] * n)

    def dot(self, other: Any) -> Number:
        require(self.shape == shape_of(other), "`dot` needs vecs of one size", self, other)
        return (self * other).sum()

    def cross(self, other: Any) -> Any:
        """A vec in three dimensions, and a number in two."""
        fits = len(self) in (2, 3) and self.shape == shape_of(other)
        require(fits, "`cross` needs two vecs of 2 or of 3", self, other)
        pairs = ((0, 1),) if len(self) == 2 else ((1, 2), (2, 0), (0, 1))
        areas = [self[i] * other[j] - self[j] * other[i] for i, j in pairs]
        return areas[0] if len(self) == 2 else Vec(areas)

    def outer(self, other: Any) -> Mat:
        return Mat([x * Vec(other) for x in self])

    def normalized(self, eps: Number = None) -> Vec:
        """`self / (norm() + eps)`."""
        return self / (self.norm() if eps is None else self.norm() + eps)


class Mat(Small):
    """A matrix of up to 16 by 16 numbers, from its rows. `*` is elementwise, and `@` is the product.

    >>> gw.mat([[1, 2], [3, 4]]) @ gw.vec(1, 1)
    vec([3, 7])
    """

    def __init__(self, *rows: Any) -> None:
        given = rows[0] if len(rows) == 1 and len(shape_of(rows[0])) > 1 else rows
        is_matrix = len(shape_of(given)) == 2 and len(given) <= MAX_SIZE
        require(is_matrix, f"a mat takes 1 to {MAX_SIZE} rows of numbers", given)
        super().__init__(map(Vec, given))

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, tuple):
            return Mat(list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)
        i, j = index
        if not isinstance(i, slice):
            return self[i][j]
        return (Mat if isinstance(j, slice) else Vec)([row[j] for row in self[i]])

    def __setitem__(self, index: Any, value: Any) -> None:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        if isinstance(rows, slice):
            for row, part in zip(list(self)[rows], fitted(self[index], value)):
                row[columns] = part
        elif isinstance(index, tuple):
            self[operator.index(index[0])][index[1]] = value
        else:
            super().__setitem__(operator.index(index), fitted(self[index], value))

    @staticmethod
    def zero(n: int, m: int | None = None) -> Mat:
        return Mat([[0.0] * (n if m is None else m)] * n)

    @staticmethod
    def identity(n: int) -> Mat:
        return Mat.diag([1.0] * n)

    @staticmethod
    def diag(diagonal: Any) -> Mat:
        return Mat([[x if i == j else 0.0 for j in range(len(diagonal))] for i, x in enumerate(diagonal)])

    def transpose(self) -> Mat:
        return Mat(list(zip(*self)))

    T = property(transpose)

    def trace(self) -> Number:
        require(len(self) == len(self[0]), "`trace` needs a square mat", self)
        return _total([row[i] for i, row in enumerate(self)])

    def _cofactor(self, i: int, j: int) -> Number:
        if len(self) == 1:
            return 1
        rows = list(self)
        minor = Mat([list(row)[:j] + list(row)[j + 1 :] for row in rows[:i] + rows[i + 1 :]]).det()
        return -minor if (i + j) % 2 else minor

    def det(self) -> Number:
        require(len(self) == len(self[0]) <= 4, "`det` and `inverse` need a square mat up to 4 by 4", self)
        if len(self) == 1:
            return self[0][0]
        return _total([x * self._cofactor(0, j) for j, x in enumerate(self[0])])

    def inverse(self) -> Mat:
        scale, n = 1 / self.det(), len(self)
        return Mat([[self._cofactor(j, i) * scale for j in range(n)] for i in range(n)])

    def polar(self) -> tuple[Mat, Mat]:
        """A rotation R and a symmetric S with `self == R @ S`."""
        require(self.shape in ((2, 2), (3, 3)), "`polar` needs a 2 by 2 or 3 by 3 mat", self)
        rotation = decompositions.nearest_rotation(self.float())
        stretch = rotation.T @ self
        return rotation, 0.5 * (stretch + stretch.T)

    def svd(self) -> tuple[Mat, Vec, Mat]:
        """Rotations U and V and a vec sigma with `self == U @ gw.mat.diag(sigma) @ V.T`.

        Sigma descends in magnitude, and its last component has the determinant's sign.
        """
        require(self.shape in ((2, 2), (3, 3)), "`svd` needs a 2 by 2 or 3 by 3 mat", self)
        return decompositions.svd(self.float())
