"""The activation functions of `nn.functional`. Each is one kernel forward and one kernel backward."""

from __future__ import annotations

import math
from collections.abc import Callable

from gradwell.compiler import maths
from gradwell.compiler.language import Number, fma, select
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import Scalar
from gradwell.core.shapes import wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import aliases, method
from gradwell.ops.checks import require_fits, require_floats
from gradwell.ops.comparison import where
from gradwell.ops.elementwise import Elementwise
from gradwell.ops.maths import erf, exp, sigmoid, tanh
from gradwell.ops.tuned import Tuned

__all__ = ["celu", "celu_", "prelu", "relu", "relu_", "selu", "selu_", "threshold", "threshold_"]

_ROOT_HALF = math.sqrt(0.5)
_BELL_HEIGHT = 1 / math.sqrt(2 * math.pi)
# GELU's approximation (1 + tanh(u)) / 2 is sigmoid(2 * u), and 2 * u = x * (_LINEAR + _CUBIC * x**2).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = _LINEAR * 0.044715
_SIXTH = 0.1666666716337204  # as a float32, which is the slope of PyTorch's hardsigmoid in float64 too
# From Klambauer et al., "Self-Normalizing Neural Networks".
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _activate(primitive: Elementwise, inplace: bool, input: Tensor, *settings: Scalar) -> Tensor:
    return apply(primitive, (input, *settings), (), (input,) if inplace else ())


def _backward(
    name: str, function: Callable[..., Number], definition: Callable[..., Tensor], cycles: int = 0
) -> Callable[..., Tensor]:
    """A derivative as one kernel. Higher derivatives come from its definition."""
    primitive = Elementwise(f"{name}_backward", function, definition=definition, cycles=cycles)
    return lambda *operands: apply(primitive, operands)


_relu_backward = _backward(
    "relu", lambda grad, y: select(y <= 0, 0.0, grad), lambda grad, y: where(y <= 0, 0.0, grad)
)
RELU = Tuned(
    "relu", lambda x: max(x, 0), [lambda grad, result: _relu_backward(grad, result)], takes="numbers"
)


@method
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(x, 0)`.

    >>> gw.relu(gw.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """
    return apply(RELU, (input,), (), (input,) if inplace else ())


@method
def relu_(input: Tensor) -> Tensor:
    """`relu` in place."""
    return relu(input, True)


_threshold_backward = _backward(
    "threshold",
    lambda grad, x, limit: select(x <= limit, 0.0, grad),
    lambda grad, x, limit: where(x <= limit, 0.0, grad),
)
THRESHOLD = Tuned(
    "threshold",
    lambda x, limit, value: select(x <= limit, value, x),
    [lambda grad, x, limit: _threshold_backward(grad, x, limit)],
    takes="numbers",
)


def threshold(input: Tensor, threshold: Scalar, value: Scalar, inplace: bool = False) -> Tensor:
    """`value` wherever an element is at most `threshold`."""
    require_fits(threshold, input.dtype)
    require_fits(value, input.dtype)
    return _activate(THRESHOLD, inplace, input, threshold, value)


def threshold_(input: Tensor, limit: Scalar, value: Scalar) -> Tensor:
    """`threshold` in place."""
    return threshold(input, limit, value, True)


_hardtanh_backward = _backward(
    "hardtanh",
    lambda grad, y, low, high: select((y <= low) | (y >= high), 0.0, grad),
    lambda grad, y, low, high: where((y <= low) | (y >= high), 0.0, grad),
)
HARDTANH = Tuned(
    "hardtanh",
    lambda x, low, high: min(max(x, low), high),
    [lambda grad, x, low, high: _hardtanh_backward(grad, x, low, high)],
    takes="numbers",
)


def hardtanh(input: Tensor, min_val: Scalar = -1.0, max_val: Scalar = 1.0, inplace: bool = False) -> Tensor:
    """Each element clamped between two numbers."""
    if min_val > max_val:
        raise ValueError(f"min_val cannot be greater than max_val, and they are {min_val} and {max_val}.")
    if not input.is_floating_point():
        if min_val <= -1 and not input.dtype.is_signed:
            raise RuntimeError(f"hardtanh: {input.dtype.name} can't have the negative limit {min_val}.")
        require_fits(min_val, input.dtype)
        require_fits(max_val, input.dtype)
    return _activate(HARDTANH, inplace, input, min_val, max_val)


def hardtanh_(input: Tensor, min_val: Scalar = -1.0, max_val: Scalar = 1.0) -> Tensor:
    """`hardtanh` in place."""
    return hardtanh(input, min_val, max_val, True)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Each element clamped between 0 and 6."""
    return _activate(HARDTANH, inplace, input, 0, 6)


def _leaky(x: Number, slope: Number) -> Number:
    return select(x > 0, x, x * slope)


_leaky_backward = _backward(
    "leaky_relu",
    lambda grad, x, slope: select(x > 0, grad, grad * slope),
    lambda grad, x, slope: where(x > 0, grad, grad * slope),
)
LEAKY_RELU = Tuned(
    "leaky_relu",
    _leaky,
    [
        lambda grad, x, slope: _leaky_backward(grad, x, slope),
        lambda grad, x: where(x > 0, 0.0, grad * x),
    ],
)


def leaky_relu(input: Tensor, negative_slope: Scalar = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return _activate(LEAKY_RELU, inplace, input, negative_slope)


def leaky_relu_(input: Tensor, negative_slope: Scalar = 0.01) -> Tensor:
    """`leaky_relu` in place."""
    return leaky_relu(input, negative_slope, True)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a tensor of slopes: a single one, or one for each channel along dimension 1."""
    require_floats("prelu", input._layout, weight._layout)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu: an input of shape {tuple(input.shape)} needs a vector of 1 or {channels} slopes, and "
            f"the weight has shape {tuple(weight.shape)}."
        )
    shape = () if weight.numel() == 1 else (channels, *[1] * (input.ndim - 2))
    return apply(LEAKY_RELU, (input, weight.reshape(shape)))


aliases(prelu, "prelu")

_elu_backward = _backward(
    "elu",
    lambda grad, x, slope, scale, rate: grad * select(x <= 0, slope * maths.exp(x * rate), scale),
    lambda grad, x, slope, scale, rate: grad * where(x <= 0, slope * exp(x.clamp(max=0) * rate), scale),
    cycles=12,
)
ELU = Tuned(
    "elu",
    lambda x, depth, scale, rate: select(x > 0, x * scale, depth * maths.expm1(x * rate)),
    [lambda grad, x, depth, scale, rate: _elu_backward(grad, x, depth * rate, scale, rate)],
    cycles=14,
)


def elu(input: Tensor, alpha: Scalar = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _activate(ELU, inplace, input, alpha, 1.0, 1.0)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return _activate(ELU, inplace, input, _SELU_ALPHA * _SELU_SCALE, _SELU_SCALE, 1.0)


def celu(input: Tensor, alpha: Scalar = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise RuntimeError("ZeroDivisionError: alpha cannot be 0 for CELU")
    return _activate(ELU, inplace, input, alpha, 1.0, 1 / alpha)


def elu_(input: Tensor, alpha: Scalar = 1.0) -> Tensor:
    """`elu` in place."""
    return elu(input, alpha, True)


def selu_(input: Tensor) -> Tensor:
    """`selu` in place."""
    return selu(input, True)


def celu_(input: Tensor, alpha: Scalar = 1.0) -> Tensor:
    """`celu` in place."""
    return celu(input, alpha, True)


def _gate(x: Number) -> tuple[Number, Number]:
    """The sigmoid and its slope. A tail below the normal floats is 0, since subnormals are slow."""
    small = maths.exp_of_nonpositive(-abs(x))
    upper = 1 / (1 + small)
    lower = small * upper
    return select(x < 0, lower, upper), lower * upper


def _normal_cdf(x: Number) -> Number:
    return fma(maths.erf(x * _ROOT_HALF), 0.5, 0.5)


def _gelu_slope(grad: Number, x: Number) -> Number:
    return grad * fma(x * _BELL_HEIGHT, maths.exp_of_nonpositive(-0.5 * x * x), _normal_cdf(x))


def _approximate_gelu_slope(grad: Number, x: Number) -> Number:
    gate, slope = _gate(x * fma(x * x, _CUBIC, _LINEAR))
    return grad * fma(x * slope, fma(x * x, 3 * _CUBIC, _LINEAR), gate)


def _approximate_gelu_definition(grad: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x * (_LINEAR + _CUBIC * x * x))
    return grad * gate * (1 + x * (1 - gate) * (_LINEAR + 3 * _CUBIC * x * x))


_gelu_backward = _backward(
    "gelu",
    _gelu_slope,
    lambda grad, x: grad * (0.5 + 0.5 * erf(x * _ROOT_HALF) + x * _BELL_HEIGHT * exp(-0.5 * x * x)),
    cycles=22,
)
_approximate_gelu_backward = _backward("gelu_tanh", _approximate_gelu_slope, _approximate_gelu_definition, 18)
_GELUS = {
    "none": Tuned("gelu", lambda x: x * _normal_cdf(x), [lambda grad, x: _gelu_backward(grad, x)], cycles=14),
    "tanh": Tuned(
        "gelu_tanh",
        lambda x: x * _gate(x * fma(x * x, _CUBIC, _LINEAR))[0],
        [lambda grad, x: _approximate_gelu_backward(grad, x)],
        cycles=14,
    ),
}


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`x` times the chance that a standard normal is below `x`: exactly, or approximated with "tanh"."""
    if approximate not in _GELUS:
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', and it is {approximate!r}.")
    return apply(_GELUS[approximate], (input,))


def _silu_slope(grad: Number, x: Number) -> Number:
    gate, slope = _gate(x)
    return grad * fma(x, slope, gate)


_silu_backward = _backward(
    "silu", _silu_slope, lambda grad, x: grad * sigmoid(x) * (1 + x * sigmoid(-x)), cycles=14
)
SILU = Tuned("silu", lambda x: x * _gate(x)[0], [lambda grad, x: _silu_backward(grad, x)], cycles=12)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    return _activate(SILU, inplace, input)


def _softplus(x: Number) -> Number:
    return max(x, 0.0) + maths.log1p(maths.exp_of_nonpositive(-abs(x), subnormals=True))


_softplus_backward = _backward(
    "softplus",
    lambda grad, x, beta, limit: select(x * beta > limit, grad, grad * maths.sigmoid(x * beta)),
    lambda grad, x, beta, limit: where(x * beta > limit, grad, grad * sigmoid(x * beta)),
    cycles=14,
)
SOFTPLUS = Tuned(
    "softplus",
    lambda x, beta, limit: select(x * beta > limit, x, _softplus(x * beta) / beta),
    [lambda grad, x, beta, limit: _softplus_backward(grad, x, beta, limit)],
    cycles=30,
)


def softplus(input: Tensor, beta: Scalar = 1.0, threshold: Scalar = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` is above the threshold."""
    return apply(SOFTPLUS, (input, beta, threshold))


def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`, accurate in both tails."""
    return softplus(input, -1.0, math.inf)


def _mish_gate(x: Number) -> Number:
    """`tanh(softplus(x))`, as a ratio of polynomials in `exp(x)`. It rounds to 1 before x is 20."""
    power = maths.exp(min(x, 20.0))
    excess = power * (power + 2)
    return excess / (excess + 2)


_mish_backward = _backward(
    "mish",
    lambda grad, x: grad * (_mish_gate(x) + x * _gate(x)[0] * (1 - _mish_gate(x) ** 2)),
    lambda grad, x: grad * (tanh(softplus(x)) + x * sigmoid(x) * (1 - tanh(softplus(x)) ** 2)),
    cycles=30,
)
MISH = Tuned("mish", lambda x: x * _mish_gate(x), [lambda grad, x: _mish_backward(grad, x)], cycles=16)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return _activate(MISH, inplace, input)


_hardsigmoid_backward = _backward(
    "hardsigmoid",
    lambda grad, x: select(abs(x) < 3, grad * _SIXTH, 0.0),
    lambda grad, x: where(abs(x) < 3, grad * _SIXTH, 0.0),
)
_hardswish_backward = _backward(
    "hardswish",
    lambda grad, x: select(x <= -3, 0.0, select(x < 3, grad * fma(x, 1 / 3, 0.5), grad)),
    lambda grad, x: where(x <= -3, 0.0, where(x < 3, grad * (x / 3 + 0.5), grad)),
)


def _ramp(x: Number) -> Number:
    return min(max(x + 3, 0.0), 6.0) * (1 / 6)


HARDSIGMOID = Tuned("hardsigmoid", _ramp, [lambda grad, x: _hardsigmoid_backward(grad, x)])
HARDSWISH = Tuned("hardswish", lambda x: x * _ramp(x), [lambda grad, x: _hardswish_backward(grad, x)])


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`x / 6 + 1 / 2`, clamped between 0 and 1."""
    return _activate(HARDSIGMOID, inplace, input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return _activate(HARDSWISH, inplace, input)


def softsign(input: Tensor) -> Tensor:
    """`x / (1 + |x|)`."""
    return input / (input.abs() + 1)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along a dimension, times the sigmoid of the second half."""
    if not input.ndim:
        raise RuntimeError("glu can't halve a 0-d tensor.")
    require_floats("glu", input._layout)
    dim = wrap_dim(dim, input.ndim)
    half, is_odd = divmod(input.shape[dim], 2)
    if is_odd:
        raise RuntimeError(f"Halving dimension must be even, but dimension {dim} is size {input.shape[dim]}.")
    return input.narrow(dim, 0, half) * sigmoid(input.narrow(dim, half, half))
