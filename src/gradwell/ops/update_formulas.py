"""The updates of the optimisers beyond SGD and Adam, each one pass over memory.

A formula is written once and serves as the kernel and as its definition: it is given the words that differ
between numbers and tensors. Its operands are the parameter, its moments, the gradient, the weight decay, and
settings, among them whatever follows from the step count. It gives the new parameter and moments.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from gradwell.compiler import language, maths
from gradwell.ops import comparison
from gradwell.ops.maths import interpolated
from gradwell.ops.tuned import Tuned
from gradwell.ops.updates import Decay, descent, flushed

Function = Callable[..., Any]


class Words(NamedTuple):
    sqrt: Function
    maximum: Function
    where: Function
    lerp: Function
    flush: Function


_FOR_NUMBERS = Words(maths.sqrt, language.maximum, language.select, interpolated, flushed)
_FOR_TENSORS = Words(
    lambda x: x.sqrt(),
    comparison.maximum,
    comparison.where,
    lambda start, end, weight: start.lerp(end, weight),
    lambda moment, is_harmless=True: moment,
)


@cache
def update_of(formula: Function, moments: tuple[str, ...], *options: Any) -> Tuned:
    """The primitive of a formula, under the options that change it."""
    kernel, definition = formula(_FOR_NUMBERS, *options), formula(_FOR_TENSORS, *options)
    name, results = f"{formula.__name__}_update", ("param", *moments)
    return Tuned(name, kernel, definition=definition, results=results, cycles=12)


def _is_hidden_by(eps: Any) -> Any:
    """Whether the root of a subnormal float32 is lost when `eps` is added to it."""
    return eps > 2.0**-34


def adadelta(words: Words, maximize: bool, decay: Decay) -> Function:
    sqrt, _, _, lerp, flush = words

    def update(
        param: Any, square: Any, moved: Any, grad: Any, shrink: Any, lr: Any, rate: Any, eps: Any
    ) -> Any:
        grad = descent(param, grad, shrink, maximize, decay)
        square = flush(lerp(square, grad * grad, rate), _is_hidden_by(eps))
        change = sqrt(moved + eps) / sqrt(square + eps) * grad
        return param - lr * change, square, flush(lerp(moved, change * change, rate), _is_hidden_by(eps))

    return update


def adagrad(words: Words, maximize: bool, decay: Decay) -> Function:
    sqrt = words.sqrt

    def update(param: Any, total: Any, grad: Any, shrink: Any, lr: Any, eps: Any) -> Any:
        grad = descent(param, grad, shrink, maximize, decay)
        total = total + grad * grad
        return param - lr * (grad / (sqrt(total) + eps)), total

    return update


def adamax(words: Words, maximize: bool, decay: Decay) -> Function:
    _, maximum, _, lerp, flush = words

    def update(
        param: Any, mean: Any, peak: Any, grad: Any, shrink: Any, lr: Any, rate: Any, fading: Any, eps: Any
    ) -> Any:
        grad = descent(param, grad, shrink, maximize, decay)
        mean, peak = flush(lerp(mean, grad, rate)), maximum(fading * peak, abs(grad) + eps)
        return param - lr * (mean / peak), mean, peak

    return update


def asgd(words: Words, maximize: bool, decay: Decay) -> Function:
    lerp = words.lerp

    def update(param: Any, average: Any, grad: Any, shrink: Any, lr: Any, pull: Any, rate: Any) -> Any:
        param = param * (1 - pull * lr) - lr * descent(param, grad, shrink, maximize, decay)
        return param, lerp(average, param, rate)

    return update


def blended_adam(words: Words, maximize: bool, decay: Decay) -> Function:
    """Adam's moments, and a step that blends the gradient and the mean. NAdam and RAdam choose the shares.

    The divisor is `reach * sqrt(square) + eps`, so a reach of 0 and an `eps` of 1 give plain momentum.
    """
    sqrt, _, where, lerp, flush = words

    def update(
        param: Any,
        mean: Any,
        square: Any,
        grad: Any,
        shrink: Any,
        lr: Any,
        mean_rate: Any,
        square_rate: Any,
        eps: Any,
        reach: Any,
        grad_share: Any,
        mean_share: Any,
    ) -> Any:
        grad = descent(param, grad, shrink, maximize, decay)
        if decay == "decoupled":
            param = param * (1 - lr * shrink)
        mean = flush(lerp(mean, grad, mean_rate))
        square = flush((1 - square_rate) * square + square_rate * grad * grad, _is_hidden_by(eps))
        spread = where(reach > 0, reach * sqrt(square), 0.0) + eps
        return param - lr * ((grad_share * grad + mean_share * mean) / spread), mean, square

    return update


def rmsprop(words: Words, maximize: bool, decay: Decay, has_momentum: bool, centered: bool) -> Function:
    """Of the velocity and the mean, those in use come first, and numbers stand in for the others."""
    sqrt, _, _, lerp, flush = words

    def update(
        param: Any,
        square: Any,
        first: Any,
        second: Any,
        grad: Any,
        shrink: Any,
        lr: Any,
        rate: Any,
        eps: Any,
        momentum: Any,
    ) -> Any:
        grad = descent(param, grad, shrink, maximize, decay)
        square = flush((1 - rate) * square + rate * grad * grad, _is_hidden_by(eps))
        mean = flush(lerp(second if has_momentum else first, grad, rate)) if centered else 0.0
        change = grad / (sqrt(square - mean * mean if centered else square) + eps)
        if has_momentum:
            change = flush(momentum * first + change)
        param = param - lr * change
        if has_momentum:
            return (param, square, change, mean) if centered else (param, square, change)
        return (param, square, mean) if centered else (param, square)

    return update


def rprop(words: Words, maximize: bool, decay: Decay) -> Function:
    where = words.where

    def update(
        param: Any, last: Any, size: Any, grad: Any, shrink: Any, less: Any, more: Any, low: Any, high: Any
    ) -> Any:
        grad = descent(param, grad, shrink, maximize, decay)
        agreement = grad * last
        size = where(agreement > 0, size * more, where(agreement < 0, size * less, size))
        size = where(size > high, high, where(size < low, low, size))
        grad = where(agreement < 0, 0.0, grad)
        return where(grad > 0, param - size, where(grad < 0, param + size, param)), grad, size

    return update
