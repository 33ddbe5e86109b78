"""The elementwise primitives on complex tensors. Each stands in for the real one of its name.

A gradient is that of the real part plus i times that of the imaginary part. For a function with a complex
derivative, that is the result's gradient times the conjugate of the derivative.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from gradwell.compiler.language import Number, bitcast
from gradwell.compiler.types import float32, int32, int64, uint32
from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import DType, boolean
from gradwell.core.layout import Layout
from gradwell.core.primitive import Derivative
from gradwell.core.tensor import Tensor
from gradwell.kernels import complex_maths as pairs
from gradwell.ops.comparison import where
from gradwell.ops.elementwise import Elementwise, launch_elementwise, promoted_dtype
from gradwell.runtime.launch import Given, Launch

COMPLEX_FORMS: dict[str, ComplexElementwise] = {}  # by name

_LN2, _LN10 = math.log(2), math.log(10)


def _unpacked(word: Number) -> pairs.Pair:
    return bitcast(int32(word), float32), bitcast(int32(word >> 32), float32)


def _packed(z: pairs.Pair) -> Number:
    return int64(bitcast(float32(z[0]), uint32)) | int64(bitcast(float32(z[1]), uint32)) << 32


class ComplexElementwise(Elementwise):
    """Its function takes a pair for each operand, and those are tensors of one complex dtype."""

    takes_natively = frozenset({"complex"})

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        derivatives: Sequence[Derivative | None],
        gives: Literal["complex", "real", "bool"] = "complex",
        conditions: int = 0,
    ) -> None:
        super().__init__(name, function, derivatives, compares=gives == "bool", conditions=conditions)
        self.gives = gives

        def on_parts(*values: Any) -> Any:
            numbers = [(x, y) for x, y in zip(values[conditions::2], values[conditions + 1 :: 2])]
            return function(*values[:conditions], *numbers)

        def on_words(*values: Any) -> Any:
            result = function(*values[:conditions], *[_unpacked(each) for each in values[conditions:]])
            return _packed(result) if gives == "complex" else result

        self.function, self._on_words = on_parts, on_words
        COMPLEX_FORMS[name] = self

    def computing_dtype(self, operands: Sequence[Any]) -> DType:
        dtype = promoted_dtype(operands[self.conditions :])
        return dtype.to_real() if self.gives == "real" else dtype

    def _lower(self, *layouts: Layout) -> Launch:
        result = layouts[-1]
        if result.dtype.is_complex and self.gives != "complex":
            raise RuntimeError(f"{self.name} can't be done in place on a complex tensor: its result is real.")
        if all(each.dtype is not dtypes.complex128 for each in layouts):
            # A complex64 travels as one int64, so that its loads and stores are whole vectors.
            *words, out = (x.retyped(dtypes.int64) if x.dtype.is_complex else x for x in layouts)
            return launch_elementwise(self._on_words, words, [x.dtype for x in words], [out], 20)
        parts, sources = [], []
        for position, layout in enumerate(layouts):
            offsets = (0, layout.dtype.itemsize // 2) if layout.dtype.is_complex else (0,)
            parts += [layout.part() if layout.dtype.is_complex else layout] * len(offsets)
            sources += [Given(position, offset) for offset in offsets]
        count = len(parts) - 1 - result.dtype.is_complex
        types = [boolean if at < self.conditions else parts[at].dtype for at in range(count)]
        return launch_elementwise(self.function, parts[:count], types, parts[count:], 20).taking(*sources)


def _conj(z: Tensor) -> Tensor:
    return apply(CONJ, (z,))


def _analytic(name: str, function: Callable[..., Any], slope: Callable[[Tensor], Any]) -> None:
    """A function of one number, with its derivative."""
    ComplexElementwise(name, lambda z: function(z), [lambda grad, z: grad * _conj(slope(z))])


def _predicate(name: str, function: Callable[..., Any]) -> None:
    ComplexElementwise(name, function, [None] * function.__code__.co_argcount, "bool")


def _nonzero(z: Tensor) -> Tensor:
    return where(z == 0, 1.0, z)


def _power_by_base(grad: Tensor, z: Tensor, w: Tensor) -> Tensor:
    return where(w == 0, 0.0, grad * _conj(w * z ** (w - 1)))


def _gradient_of_sgn(grad: Tensor, z: Tensor, result: Tensor) -> Tensor:
    return where(z == 0, 0.0, (grad - result * result * _conj(grad)) / (2 * _nonzero(z).abs()))


CONJ = ComplexElementwise("conj", lambda z: (z[0], -z[1]), [lambda grad: _conj(grad)])
SGN = ComplexElementwise("sgn", pairs.direction, [_gradient_of_sgn])
ANGLE = ComplexElementwise(
    "angle", pairs.angle, [lambda grad, z: where(z == 0, 0.0, grad * 1j / _conj(_nonzero(z)))], "real"
)
ComplexElementwise("abs", pairs.magnitude, [lambda grad, z: grad * apply(SGN, (z,))], "real")

ComplexElementwise("neg", lambda z: (-z[0], -z[1]), [lambda grad: -grad])
ComplexElementwise("add", pairs.add, [lambda grad: grad, lambda grad: grad])
ComplexElementwise("sub", lambda z, w: (z[0] - w[0], z[1] - w[1]), [lambda grad: grad, lambda grad: -grad])
ComplexElementwise("mul", pairs.multiply, [lambda grad, w: grad * _conj(w), lambda grad, z: grad * _conj(z)])
ComplexElementwise(
    "true_divide",
    pairs.divide,
    [lambda grad, w: grad / _conj(w), lambda grad, z, w: -grad * _conj(z / w / w)],
)
ComplexElementwise(
    "pow", pairs.power, [_power_by_base, lambda grad, z, result: grad * _conj(result * _nonzero(z).log())]
)
ComplexElementwise(
    "where",
    pairs.choose,
    [
        None,
        lambda grad, condition: where(condition, grad, 0.0),
        lambda grad, condition: where(condition, 0.0, grad),
    ],
    conditions=1,
)

_analytic("square", lambda z: pairs.multiply(z, z), lambda z: 2 * z)
_analytic("cube", lambda z: pairs.multiply(z, pairs.multiply(z, z)), lambda z: 3 * z * z)
_analytic("reciprocal", pairs.reciprocal, lambda z: -1 / z / z)
_analytic("sqrt", pairs.sqrt, lambda z: 0.5 / z.sqrt())
_analytic("rsqrt", lambda z: pairs.reciprocal(pairs.sqrt(z)), lambda z: -0.5 * z.rsqrt() / z)
_analytic("exp", pairs.exp, lambda z: z.exp())
_analytic("exp2", lambda z: pairs.exp(pairs.scale(z, _LN2)), lambda z: z.exp2() * _LN2)
_analytic("expm1", pairs.expm1, lambda z: z.exp())
_analytic("log", pairs.log, lambda z: 1 / z)
_analytic("log2", lambda z: pairs.scale(pairs.log(z), 1 / _LN2), lambda z: 1 / (z * _LN2))
_analytic("log10", lambda z: pairs.scale(pairs.log(z), 1 / _LN10), lambda z: 1 / (z * _LN10))
_analytic("log1p", pairs.log1p, lambda z: 1 / (z + 1))
_analytic("sigmoid", pairs.sigmoid, lambda z: z.sigmoid() * (-z).sigmoid())
_analytic("sinh", pairs.sinh, lambda z: z.cosh())
_analytic("cosh", pairs.cosh, lambda z: z.sinh())
_analytic("tanh", pairs.tanh, lambda z: 1 - z.tanh() ** 2)
_analytic("sin", lambda z: pairs.over_i(pairs.sinh(pairs.times_i(z))), lambda z: z.cos())
_analytic("cos", lambda z: pairs.cosh(pairs.times_i(z)), lambda z: -z.sin())
_analytic("tan", lambda z: pairs.over_i(pairs.tanh(pairs.times_i(z))), lambda z: 1 + z.tan() ** 2)
_analytic("asin", pairs.asin, lambda z: (1 - z * z).rsqrt())
_analytic("acos", pairs.acos, lambda z: -(1 - z * z).rsqrt())
_analytic("atan", lambda z: pairs.over_i(pairs.atanh(pairs.times_i(z))), lambda z: 1 / (1 + z * z))
_analytic("asinh", lambda z: pairs.over_i(pairs.asin(pairs.times_i(z))), lambda z: (1 + z * z).rsqrt())
_analytic("acosh", pairs.acosh, lambda z: (z + 1).rsqrt() * (z - 1).rsqrt())
_analytic("atanh", pairs.atanh, lambda z: 1 / (1 - z * z))

_predicate("eq", lambda z, w: (z[0] == w[0]) & (z[1] == w[1]))
_predicate("ne", lambda z, w: (z[0] != w[0]) | (z[1] != w[1]))
_predicate("isnan", lambda z: (z[0] != z[0]) | (z[1] != z[1]))
_predicate("isinf", lambda z: (abs(z[0]) == math.inf) | (abs(z[1]) == math.inf))
_predicate("isfinite", lambda z: (abs(z[0]) < math.inf) & (abs(z[1]) < math.inf))
