"""The optimisers' updates. Each reads and writes a parameter and its moments in one pass over memory.

An option that changes the formula chooses the primitive. The hyperparameters and the step count are operands,
and what follows from them alone is computed outside the loop over elements.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any, Literal

from gradwell.compiler import maths
from gradwell.compiler.language import Number, fma, maximum, select, type_of
from gradwell.compiler.maths.floats import format_of
from gradwell.core.tensor import Tensor
from gradwell.ops.elementwise import Operand
from gradwell.ops.maths import interpolated
from gradwell.ops.tuned import Tuned

# Weight decay is added to the gradient, or shrinks the parameter directly.
Decay = Literal["none", "coupled", "decoupled"]


def flushed(moment: Number, is_harmless: Number = True) -> Number:
    """Zero in place of a subnormal.

    A moment with no gradient decays until rounding holds it among the subnormals for ever, where many
    processors are very slow.
    """
    floor = select(is_harmless, type_of(moment)(format_of(moment).smallest_normal), 0.0)
    return select(abs(moment) < floor, 0.0, moment)


def descent(param: Any, grad: Any, weight_decay: Any, maximize: bool, decay: Decay) -> Any:
    """What is descended along. It serves kernels and tensors alike."""
    grad = -grad if maximize else grad
    return grad + weight_decay * param if decay == "coupled" else grad


@cache
def sgd_update(maximize: bool, decay: Decay) -> Tuned:
    """Gives the new parameter."""

    def function(param: Any, grad: Any, lr: Any, weight_decay: Any) -> Any:
        return param - lr * descent(param, grad, weight_decay, maximize, decay)

    return Tuned("sgd_update", function, definition=function)


@cache
def momentum_update(maximize: bool, decay: Decay, nesterov: bool) -> Tuned:
    """Gives the new parameter and velocity. `share` is 1 less the dampening."""

    def function(
        param: Number,
        velocity: Number,
        grad: Number,
        lr: Number,
        weight_decay: Number,
        momentum: Number,
        share: Number,
    ) -> tuple[Number, Number]:
        grad = descent(param, grad, weight_decay, maximize, decay)
        velocity = flushed(fma(momentum, velocity, share * grad))
        return fma(-lr, fma(momentum, velocity, grad) if nesterov else velocity, param), velocity

    def definition(
        param: Tensor,
        velocity: Tensor,
        grad: Tensor,
        lr: Operand,
        weight_decay: Operand,
        momentum: Operand,
        share: Operand,
    ) -> tuple[Tensor, Tensor]:
        grad = descent(param, grad, weight_decay, maximize, decay)
        velocity = momentum * velocity + share * grad
        return param - lr * (grad + momentum * velocity if nesterov else velocity), velocity

    return Tuned("momentum_update", function, definition=definition, results=("param", "velocity"))


def _filled_share(rate: Number, step: Number) -> Number:
    """`1 - (1 - rate)**step`: how much of a running average that began at zero is made of data."""
    return -maths.expm1(step * maths.log1p(-rate))


@cache
def adam_update(maximize: bool, decay: Decay, amsgrad: bool) -> Tuned:
    """Gives the new parameter, mean and mean square, and with `amsgrad` the peak of the mean square.

    `step` counts this update too. Each rate is 1 less a beta, which float32 holds better than the beta.
    """

    def function(
        param: Number,
        mean: Number,
        square: Number,
        peak: Number,
        grad: Number,
        step: Number,
        lr: Number,
        weight_decay: Number,
        mean_rate: Number,
        square_rate: Number,
        eps: Number,
    ) -> tuple[Number, ...]:
        grad = descent(param, grad, weight_decay, maximize, decay)
        if decay == "decoupled":
            param *= 1 - lr * weight_decay
        mean = flushed(interpolated(mean, grad, mean_rate))
        eps_hides_subnormals = eps > 2.0**29 * math.sqrt(format_of(eps).smallest_normal)
        square = flushed(fma(1 - square_rate, square, square_rate * grad * grad), eps_hides_subnormals)
        peak = maximum(peak, square) if amsgrad else square
        spread = fma(maths.sqrt(peak), 1 / maths.sqrt(_filled_share(square_rate, step)), eps)
        param = fma(-lr / _filled_share(mean_rate, step), mean / spread, param)
        return (param, mean, square, peak) if amsgrad else (param, mean, square)

    def definition(
        param: Tensor, mean: Tensor, square: Tensor, peak: Any, *others: Any
    ) -> tuple[Tensor, ...]:
        grad, step, lr, weight_decay, mean_rate, square_rate, eps = others
        grad = descent(param, grad, weight_decay, maximize, decay)
        if decay == "decoupled":
            param = param * (1 - lr * weight_decay)
        mean, square = mean.lerp(grad, mean_rate), square.lerp(grad * grad, square_rate)
        peak = peak.maximum(square) if amsgrad else square
        mean_share, square_share = (1 - (1 - rate) ** step.double() for rate in (mean_rate, square_rate))
        change = lr * (mean / mean_share) / ((peak / square_share).sqrt() + eps)
        param = (param - change).to(param.dtype)
        return (param, mean, square, peak) if amsgrad else (param, mean, square)

    results = ("param", "mean", "square", "peak")[: 3 + amsgrad]
    return Tuned("adam_update", function, definition=definition, results=results, cycles=12)
