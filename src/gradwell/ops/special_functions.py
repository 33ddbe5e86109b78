"""The gamma function's family, Bessel functions, and others that statistics needs.

Those that `__all__` leaves out are public in `gradwell.special` alone.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from gradwell.compiler import maths
from gradwell.compiler.language import Number, select, type_of
from gradwell.compiler.maths import gamma
from gradwell.compiler.maths.bessel import modified_bessel
from gradwell.compiler.maths.polynomials import horner
from gradwell.compiler.types import float64
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import boolean, finfo
from gradwell.core.primitive import Derivative
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import aliases, deliver, method
from gradwell.ops.comparison import where
from gradwell.ops.elementwise import Elementwise, Operand, Unary, binary, run, unary
from gradwell.ops.guards import overwrite
from gradwell.ops.tuned import Tuned, WithTensor

__all__ = ["digamma", "i0", "igamma", "igammac", "lgamma", "mvlgamma", "polygamma", "sinc"]

_ROOT_HALF, _ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)


def _costly(name: str, function: Callable[..., Any], derivative: Derivative) -> Elementwise:
    return Elementwise(name, function, [derivative], takes="to_float", cycles=80)


def _no_derivative(name: str, argument: str) -> Derivative:
    def refuse() -> NoReturn:
        raise NotImplementedError(f"{name}: the derivative for `{argument}` isn't implemented.")

    return refuse


LGAMMA = _costly("lgamma", lambda x: gamma.lgamma(x), lambda grad, x: grad * digamma(x))
DIGAMMA = _costly("digamma", lambda x: gamma.digamma(x), lambda grad, x: grad * polygamma(1, x))
TRIGAMMA = _costly("trigamma", lambda x: gamma.trigamma(x), lambda grad, x: grad * polygamma(2, x))
lgamma = unary(LGAMMA, "The logarithm of the gamma function's magnitude.")
digamma: Unary = unary(DIGAMMA, "The derivative of `lgamma`.")


def _higher_polygamma(x: Number, n: Number) -> Number:
    order = float64(n)
    magnitude = maths.exp(gamma.lgamma(order + 1)) * gamma.zeta(order + 1, float64(x))
    return type_of(x)(select(2 * maths.round(0.5 * n) == n, -magnitude, magnitude))


POLYGAMMA = Tuned(
    "polygamma",
    _higher_polygamma,
    [lambda grad, x, n: grad * polygamma(n + 1, x)],
    takes="to_float",
    cycles=600,
)


def _polygamma_call(n: int, input: Tensor) -> tuple[Elementwise, tuple[Operand, ...]]:
    if (n := operator.index(n)) < 0:
        raise RuntimeError(f"polygamma: the order must not be negative, and it is {n}.")
    return ((DIGAMMA, TRIGAMMA)[n], (input,)) if n < 2 else (POLYGAMMA, (input, n))


def polygamma(n: int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The `n`th derivative of `digamma`."""
    return run(*_polygamma_call(n, input), out)


def _polygamma_method(input: Tensor, n: int) -> Tensor:
    """The `n`th derivative of `digamma`."""
    return polygamma(n, input)


aliases(_polygamma_method, "polygamma")


@method
def polygamma_(input: Tensor, n: int) -> Tensor:
    return apply(*_polygamma_call(n, input), (), (input,))


@method
def mvlgamma(input: Tensor, p: int, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    if operator.index(p) < 1 or input.dtype is boolean:
        raise RuntimeError(f"mvlgamma: expected numbers and p >= 1, but got {input.dtype.name} and p={p}.")
    terms = (lgamma(input - k / 2) for k in range(1, p))
    return deliver(sum(terms, lgamma(input)) + p * (p - 1) / 4 * math.log(math.pi), out)


@method
def mvlgamma_(input: Tensor, p: int) -> Tensor:
    return overwrite(input, mvlgamma(input.clone(), p))


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return ((a - 1) * x.log() - x - lgamma(a)).exp()


IGAMMA = Tuned(
    "igamma",
    lambda a, x: gamma.incomplete_gamma(a, x, False),
    [_no_derivative("igamma", "input"), lambda grad, a, x: grad * _gamma_density(a, x)],
    tensors=2,
    cycles=600,
)
IGAMMAC = Tuned(
    "igammac",
    lambda a, x: gamma.incomplete_gamma(a, x, True),
    [_no_derivative("igammac", "input"), lambda grad, a, x: -grad * _gamma_density(a, x)],
    tensors=2,
    cycles=600,
)
igamma = binary(IGAMMA, "The regularised lower incomplete gamma function, of shape `input`, at `other`.")
igammac = binary(IGAMMAC, "`1 - igamma(input, other)`, accurate where that is small.")

ZETA = WithTensor(
    "zeta",
    lambda s, q: gamma.zeta(s, q),
    [_no_derivative("zeta", "input"), lambda grad, s, q: grad * -s * zeta(s + 1, q)],
    among=2,
    takes="to_float",
    cycles=600,
)


def zeta(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Hurwitz's zeta function: the sum of `(other + k) ** -input` over all k from 0."""
    return run(ZETA, (input, other), out)


def _over_argument(values: Tensor, x: Tensor) -> Tensor:
    """A Bessel function of order 1 divided by its argument, which tends to a half at zero."""
    is_tiny = x.abs() < finfo(x.dtype).tiny
    return where(is_tiny, 0.5, values / where(is_tiny, 1.0, x))


I0 = _costly("i0", lambda x: modified_bessel(x, 0, False), lambda grad, x: grad * i1(x))
I1 = _costly(
    "i1",
    lambda x: modified_bessel(x, 1, False),
    lambda grad, x, result: grad * (i0(x) - _over_argument(result, x)),
)
I0E = _costly(
    "i0e", lambda x: modified_bessel(x, 0, True), lambda grad, x, result: grad * (i1e(x) - x.sign() * result)
)
I1E = _costly(
    "i1e",
    lambda x: modified_bessel(x, 1, True),
    lambda grad, x, result: grad * (i0e(x) - x.sign() * result - _over_argument(result, x)),
)
i0: Unary = unary(I0, "The modified Bessel function of the first kind, of order 0.")


def i1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return run(I1, (input,), out)


def i0e(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`exp(-abs(x)) * i0(x)`, without overflow."""
    return run(I0E, (input,), out)


def i1e(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`exp(-abs(x)) * i1(x)`, without overflow."""
    return run(I1E, (input,), out)


def _sinc_backward(grad: Tensor, x: Tensor, result: Tensor) -> Tensor:
    # Near zero the quotient cancels, and a short series takes over.
    is_near, square = x.abs() < 0.01, (math.pi * x) ** 2
    series = -(math.pi**2) / 3 * x * (1 - square / 10 * (1 - square / 28 * (1 - square / 54)))
    return grad * where(is_near, series, ((math.pi * x).cos() - result) / where(is_near, 1.0, x))


SINC = Elementwise(
    "sinc",
    lambda x: select(x == 0, 1.0, maths.sin(math.pi * x) / (math.pi * x)),
    [_sinc_backward],
    takes="to_float",
)
sinc = unary(SINC, "`sin(pi * x) / (pi * x)`, and 1 at zero.")

XLOG1PY = WithTensor(
    "xlog1py",
    lambda x, y: select((x == 0) & (y == y), 0.0, x * maths.log1p(y)),
    [
        lambda grad, x, y: where((x == 0) & (y <= -1), 0.0, xlog1py(grad, y)),
        lambda grad, x, y: grad * x / (y + 1),
    ],
    among=2,
    takes="to_float",
)


def xlog1py(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * log1p(other)`, but 0 where `input` is 0 and `other` isn't NaN."""
    return run(XLOG1PY, (input, other), out)


ENTR = Elementwise(
    "entr",
    lambda x: select(x == 0, 0.0, select(x < 0, -math.inf, -x * maths.log(x))),
    [lambda grad, x: -grad * (1 + x.log())],
    takes="to_float",
)


def entr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`-x * log(x)`; 0 at zero, and minus infinity below it."""
    return run(ENTR, (input,), out)


# erfcx(x) * x * sqrt(pi) as a series in 1 / x**2, from where `erfc` is about to underflow.
_ERFCX_SWITCH = 25.0
_ERFCX_SERIES = tuple(math.prod(-(j + 0.5) for j in range(k)) * 1.0 for k in range(8))


def _erfcx(x: Number) -> Number:
    w = float64(x)
    far = horner(1 / (w * w), _ERFCX_SERIES) / (w * math.sqrt(math.pi))
    return type_of(x)(select(w > _ERFCX_SWITCH, far, maths.exp(w * w) * maths.erfc(w)))


def _log_ndtr(x: Number) -> Number:
    t = float64(x) * _ROOT_HALF
    return type_of(x)(select(x < -1, maths.log(0.5 * _erfcx(-t)) - t * t, maths.log1p(-0.5 * maths.erfc(t))))


ERFCX = _costly("erfcx", _erfcx, lambda grad, x, result: grad * (2 * x * result - 2 / math.sqrt(math.pi)))
LOG_NDTR = _costly(
    "log_ndtr", _log_ndtr, lambda grad, x, result: grad * (-result - 0.5 * x * x).exp() / _ROOT_TWO_PI
)


def erfcx(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`exp(x**2) * erfc(x)`, without underflow."""
    return run(ERFCX, (input,), out)


def ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The standard normal distribution's cumulative probability."""
    return deliver(0.5 * (input * -_ROOT_HALF).erfc(), out)


def log_ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of `ndtr`, accurate in both tails."""
    return run(LOG_NDTR, (input,), out)


def _ndtri(p: Number) -> Number:
    """From `erfinv`, or in a far tail from a rough guess, refined by Newton's method on `log_ndtr`."""
    tail = min(float64(p), 1 - float64(p))
    goal = maths.log(tail)
    x = maths.erfinv(2 * tail - 1) / _ROOT_HALF
    if tail < 1e-3:
        x = -maths.sqrt(-2 * goal - maths.log(-4 * math.pi * goal))
        for _ in range(4):
            scaled = 0.5 * _erfcx(-x * _ROOT_HALF)
            x -= (maths.log(scaled) - 0.5 * x * x - goal) * scaled * _ROOT_TWO_PI
    x = select(tail == 0, -math.inf, x)
    return type_of(p)(select(p > 0.5, -x, x))


NDTRI = _costly("ndtri", _ndtri, lambda grad, result: grad * _ROOT_TWO_PI * (0.5 * result * result).exp())


def ndtri(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `ndtr`."""
    return run(NDTRI, (input,), out)
