"""Functions of Python and NumPy that are written in terms of others, and what to say about the rest."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwell.compiler.errors import Unsupported
from gradwell.compiler.frontend.values import kind_of
from gradwell.compiler.language import Number, instruction, maximum, minimum, select, type_of
from gradwell.compiler.source import HOST_FUNCTIONS
from gradwell.compiler.types import float32, float64, int32, int64


def _dist(p: Sequence[Number], q: Sequence[Number]) -> Number:
    return math.hypot(*[a - b for a, b in zip(p, q, strict=True)])


def _isclose(a: Number, b: Number, *, rel_tol: Number = 1e-9, abs_tol: Number = 0.0) -> Number:
    tolerance = max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return a == b or (math.isfinite(a - b) and abs(a - b) <= tolerance)


def _gcd(*integers: Number) -> Number:
    a = 0
    for each in integers:
        b = each | 0  # which refuses a float
        while b:
            a, b = b, a % b
    return abs(a)


def _isqrt(n: Number) -> Number:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root, smaller = n, (n >> 1) + (n & 1)
    while smaller < root:
        root, smaller = smaller, (smaller + n // smaller) >> 1
    return root


def _sign(x: Number) -> Number:
    return 1 if x > 0 else -1 if x < 0 else x


def _reciprocal(x: Number) -> Number:
    return 1 / x if type_of(x).is_float else x * (abs(x) == 1)  # NumPy keeps an integer's type


def _clip(a: Number, a_min: Number = None, a_max: Number = None) -> Number:
    raised = a if a_min is None else maximum(a, a_min)
    return raised if a_max is None else minimum(raised, a_max)


def _rounding(name: str) -> Callable[[Number], Number]:
    return lambda x: instruction(name, x) if type_of(x).is_float else x


_NUMPY_NAMES = (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log1p", "log2", "log10", "hypot", "fabs", "copysign"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("isnan", "isinf", "isfinite", "degrees", "radians"),
)

# NumPy's own would make arrays of single numbers, so an interpreted kernel calls these too.
ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {np.clip: _clip, np.where: select}
CASTS = {np.float32: float32, np.float64: float64, np.int32: int32, np.int64: int64}

# What a kernel calls in place of each. NumPy's take single numbers.
SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **{math.dist: _dist, math.isclose: _isclose, math.gcd: _gcd, math.isqrt: _isqrt},
    **{getattr(np, name): getattr(math, name) for name in _NUMPY_NAMES},
    **{getattr(np, name): _rounding(name) for name in ("floor", "ceil", "trunc")},
    **{np.abs: abs, np.maximum: maximum, np.minimum: minimum, np.sign: _sign},
    **{np.deg2rad: math.radians, np.rad2deg: math.degrees, np.power: pow, np.reciprocal: _reciprocal},
    np.square: lambda x: x * x,
    np.mod: lambda a, b: a % b,
    np.rint: lambda x: instruction("round", x),
    **ARRAY_FUNCTIONS,
}

_LOCAL_ARRAY = "For a small array, use `gw.vec.zero(n)` or `[0.0] * n`; for a large one, pass a tensor."
_VEC_METHOD = "Vecs and mats have methods, such as `a.dot(b)`, `v.norm()`, `v.sum()` and `m.inverse()`."
_REPAIRS = {
    **dict.fromkeys(("zeros", "ones", "empty", "full", "zeros_like", "empty_like"), _LOCAL_ARRAY),
    **dict.fromkeys(("dot", "cross", "outer", "norm", "sum", "det", "inv", "svd", "matmul"), _VEC_METHOD),
    **dict.fromkeys(("array", "asarray", "tensor"), "Use `gw.vec(...)` or `gw.mat(...)`."),
    **dict.fromkeys(("rand", "random", "uniform", "normal", "randn"), "Use `gw.rand()` or `gw.randn()`."),
    **dict.fromkeys(("clip", "clamp"), "Use `min(max(x, low), high)`, or a vec's `.clamp(low, high)`."),
    **dict.fromkeys(("map", "filter"), "Use a list comprehension."),
    "eye": "Use `gw.mat.identity(n)`.",
    "where": "Use `a if condition else b`, or `a.where(condition, b)` for vecs.",
    "complex": "Keep the two parts in a `gw.vec`.",
}


def uncallable(function: Any) -> Unsupported:
    name = getattr(function, "__name__", kind_of(function))
    if any(function is each for each in HOST_FUNCTIONS):
        problem = f"`{name}` works on whole tensors, and can't be called inside a kernel."
        repair = "Use the `math` module on single elements, or call it before the kernel."
    else:
        problem = f"`{name}` can't be called inside a kernel."
        repair = "A kernel can call Python functions, `math`, and built-ins such as `min` and `abs`."
        if isinstance(function, type) and function.__module__ != "builtins":
            repair = "Make the object outside the kernel, or use a `NamedTuple`."
    return Unsupported(problem, _REPAIRS.get(name, repair))
