"""The losses of `nn.functional` that compare two tensors element by element, and cosine similarity."""

from __future__ import annotations

import math

from gradwell.compiler import maths
from gradwell.compiler.language import Number, select
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import promote_types
from gradwell.core.notices import warn
from gradwell.core.shapes import broadcast
from gradwell.core.tensor import Tensor
from gradwell.ops.activations import logsigmoid
from gradwell.ops.comparison import where
from gradwell.ops.elementwise import Elementwise
from gradwell.ops.maths import exp, logit, sigmoid, xlogy
from gradwell.ops.tuned import Tuned

__all__ = ["cosine_similarity"]

# PyTorch's guards against a probability of exactly 0 or 1.
_LEAST_LOG = -100.0
_LEAST_VARIANCE = 9.999999960041972e-13  # 1e-12 as a float32


def legacy_reduction(size_average: bool | None, reduce: bool | None) -> str | None:
    """What the two arguments that came before `reduction` ask for, if either is given."""
    if size_average is None and reduce is None:
        return None
    if isinstance(size_average, Tensor) or isinstance(reduce, Tensor):
        raise RuntimeError(
            "A loss got a tensor for one of its options. Make a loss module first, and then call it on the "
            "input and the target, as in nn.MSELoss()(input, target)."
        )
    averages, reduces = (flag is None or bool(flag) for flag in (size_average, reduce))
    reduction = "none" if not reduces else "mean" if averages else "sum"
    warn(f"size_average and reduce are deprecated: use {reduction=}.")
    return reduction


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str, *others: str) -> str:
    reduction = legacy_reduction(size_average, reduce) or reduction
    if reduction not in ("none", "mean", "sum", *others):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    return reduction


def reduce_losses(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _shapes_differ(input: Tensor, target: Tensor) -> str:
    return (
        f"Using a target size {tuple(target.shape)} that is different to the input size {tuple(input.shape)}"
    )


def _warn_of_broadcasting(input: Tensor, target: Tensor) -> None:
    if input._layout.shape != target._layout.shape:
        warn(f"{_shapes_differ(input, target)}. Broadcasting them is likely a mistake.")


def _weighted(losses: Tensor, input: Tensor, weight: Tensor) -> Tensor:
    if weight.shape != input.shape:
        raise ValueError(
            f"Weights and input must have the same size, not {tuple(weight.shape)} and {tuple(input.shape)}."
        )
    return losses * weight


def _reduced_by_weight(losses: Tensor, input: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduce_losses(losses, reduction)
    losses = _weighted(losses, input, weight)
    return losses.sum() / weight.sum() if reduction == "mean" else reduce_losses(losses, reduction)


def _squared_error_backward(grad: Number, a: Number, b: Number) -> Number:
    return 2 * (a - b) * grad


SQUARED_ERROR_BACKWARD = Elementwise(
    "squared_error_backward", _squared_error_backward, definition=_squared_error_backward
)
SQUARED_ERROR = Elementwise(
    "squared_error",
    lambda a, b: (a - b) * (a - b),
    [
        lambda grad, a, b: apply(SQUARED_ERROR_BACKWARD, (grad, a, b)),
        lambda grad, a, b: apply(SQUARED_ERROR_BACKWARD, (grad, b, a)),
    ],
    takes="floats",
)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared differences: their "mean", their "sum", or with "none" each one."""
    _warn_of_broadcasting(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _reduced_by_weight(apply(SQUARED_ERROR, (input, target)), input, weight, reduction)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute differences, reduced as in `mse_loss`."""
    _warn_of_broadcasting(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _reduced_by_weight((input - target).abs(), input, weight, reduction)


def _huber(a: Number, b: Number, width: Number, slope: Number) -> Number:
    """A parabola that goes on as a line of this slope beyond the width."""
    gap = abs(a - b)
    return slope * select(gap < width, 0.5 * gap * (gap / width), gap - 0.5 * width)


HUBER = Tuned(
    "huber",
    _huber,
    [
        lambda grad, a, b, width, slope: grad * ((a - b).clamp(-width, width) * (slope / width)),
        lambda grad, a, b, width, slope: grad * ((b - a).clamp(-width, width) * (slope / width)),
    ],
    tensors=2,
    cycles=4,
)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`l1_loss`, with its corner rounded into a parabola where the difference is below `beta`."""
    _warn_of_broadcasting(input, target)
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not beta >= 0:
        raise RuntimeError(f"smooth_l1_loss does not support negative values for beta, such as {beta}.")
    return reduce_losses(
        apply(HUBER, (input, target, beta, 1.0)) if beta else (input - target).abs(), reduction
    )


def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    """Half the squared difference where that is below `delta`, and growing in a straight line beyond."""
    _warn_of_broadcasting(input, target)
    reduction = chosen_reduction(None, None, reduction)
    if not delta > 0:
        raise RuntimeError(f"huber_loss does not support non-positive values for delta, such as {delta}.")
    losses = apply(HUBER, (input, target, delta, delta))
    return reduce_losses(losses if weight is None else _weighted(losses, input, weight), reduction)


def _binary_cross_entropy(p: Number, target: Number) -> Number:
    if not 0 <= p <= 1:
        raise RuntimeError("all elements of input should be between 0 and 1")
    if not 0 <= target <= 1:
        raise RuntimeError("all elements of target should be between 0 and 1")
    return (target - 1) * max(maths.log1p(-p), _LEAST_LOG) - target * max(maths.log(p), _LEAST_LOG)


BINARY_CROSS_ENTROPY = Tuned(
    "binary_cross_entropy",
    _binary_cross_entropy,
    [
        lambda grad, p, target: grad * (p - target) / ((1 - p) * p).clamp(min=_LEAST_VARIANCE),
        lambda grad, p: grad * -logit(p),
    ],
    tensors=2,
    cycles=30,
)


def _scaled_in_place_of(losses: Tensor, weight: Tensor | None) -> Tensor:
    """The weight may be broadcast, but may change neither the shape nor the dtype."""
    return losses if weight is None else (losses * weight.expand(losses.shape)).to(losses.dtype)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`-(target * log(input) + (1 - target) * log(1 - input))`, with no logarithm below -100."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if input.shape != target.shape:
        raise ValueError(f"{_shapes_differ(input, target)} isn't allowed.")
    if input.dtype is not target.dtype:
        raise RuntimeError(f"Found a target of dtype {target.dtype.name} but expected {input.dtype.name}.")
    return reduce_losses(_scaled_in_place_of(apply(BINARY_CROSS_ENTROPY, (input, target)), weight), reduction)


def _logistic_loss(x: Number, target: Number) -> Number:
    tail = maths.log1p(maths.exp_of_nonpositive(-abs(x), subnormals=True))
    return (1 - target) * x - min(x, 0.0) + tail


LOGISTIC_LOSS = Tuned(
    "logistic_loss",
    _logistic_loss,
    [lambda grad, x, target: grad * (sigmoid(x) - target), lambda grad, x: grad * -x],
    tensors=2,
    cycles=26,
)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, more exactly. `pos_weight` scales the first term."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if input.shape != target.shape:
        raise ValueError(f"{_shapes_differ(input, target)} isn't allowed.")
    if not (input.is_floating_point() and target.is_floating_point()):
        raise RuntimeError(f"Logits and targets must be floats, not {input.dtype} and {target.dtype}.")
    if pos_weight is None:
        losses = apply(LOGISTIC_LOSS, (input, target))
    else:
        losses = (1 - target) * input - _scaled_in_place_of(logsigmoid(input), (pos_weight - 1) * target + 1)
    return reduce_losses(_scaled_in_place_of(losses.to(target.dtype), weight), reduction)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`target * (log(target) - input)`, where `input` holds log-probabilities.

    The divergence itself is the reduction "batchmean": the sum over the size of the first dimension.
    """
    reduction = chosen_reduction(size_average, reduce, reduction, "batchmean")
    if not (input.is_floating_point() and target.is_floating_point()):
        raise RuntimeError(f"kl_div needs floats, and these are {input.dtype} and {target.dtype}.")
    losses = exp(target) * (target - input) if log_target else xlogy(target, target) - target * input
    if reduction == "batchmean":
        return losses.sum() / input.shape[0] if input.ndim else losses.sum()
    return reduce_losses(losses, reduction)


# The floor is a guard against dividing by zero, and takes no gradient away.
FLOORED_ROOT = Tuned(
    "floored_root",
    lambda square, floor: max(maths.sqrt(square), floor),
    [lambda grad, square: grad * 0.5 * where(square == 0, math.inf, square).rsqrt()],
    cycles=4,
)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along a dimension. A length below `eps` counts as `eps`."""
    dtype = promote_types(x1.dtype, x2.dtype)
    if not dtype.is_floating_point or not eps >= 0:
        raise RuntimeError(f"cosine_similarity needs floats and eps >= 0, not {dtype.name} and {eps}.")
    shape = broadcast("cosine_similarity", (x1.shape, x2.shape))

    def direction(x: Tensor) -> Tensor:
        x = x.to(dtype).expand(shape)
        return x / apply(FLOORED_ROOT, ((x * x).sum(dim, keepdim=True), eps))

    return (direction(x1) * direction(x2)).sum(dim)
