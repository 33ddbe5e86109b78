"""The losses over classes: `nll_loss` and `cross_entropy`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from gradwell.compiler.types import int64
from gradwell.core import dtypes
from gradwell.core.autograd.engine import gradients_of
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.modes import is_grad_enabled
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import Ints
from gradwell.core.tensor import Tensor
from gradwell.kernels.softmax import Targets, class_loss, class_loss_backward
from gradwell.ops.checks import require_floats, require_tensors
from gradwell.ops.comparison import where
from gradwell.ops.losses import chosen_reduction, reduce_losses
from gradwell.ops.softmax import lines_along
from gradwell.runtime.kernel import Late
from gradwell.runtime.launch import Launch


def _class_dim(ndim: int) -> int:
    return min(ndim - 1, 1)


def _check_weight(name: str, weight: Layout | None, classes: int) -> None:
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(
            f"{name}: expected a weight for each of {classes} classes, but got the shape {weight.shape}."
        )


def _loss_layouts(
    name: str, x: Layout, target: Layout, weight: Layout | None, ignore_index: type, *, reduction: str
) -> tuple[Layout, Layout, Layout | None]:
    require_floats(name, x, weight)
    require_tensors(name, target)
    if not x.ndim:
        raise ValueError(f"{name}: expected an input of 1 or more dimensions, but got 0.")
    dim = _class_dim(x.ndim)
    wanted = x.shape[:dim] + x.shape[dim + 1 :]
    if target.shape != wanted and (x.ndim > 1 or target.shape != (1,)):
        batch_differs = target.ndim == 1 if x.ndim == 1 else target.shape[:1] != wanted[:1]
        raise (ValueError if batch_differs else RuntimeError)(
            f"{name}: an input of shape {x.shape} needs a target of shape {wanted}, but got {target.shape}."
        )
    if target.dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(
            f"{name}: expected int64 class indices as the target, but got {target.dtype.name}."
        )
    if issubclass(ignore_index or float, float):
        raise TypeError(f"{name}: ignore_index must be an integer.")
    _check_weight(name, weight, x.shape[dim])
    normalizers = x.resized((2, target.numel)) if name == "cross_entropy" else None
    return x.resized(wanted if reduction == "none" else ()), x.resized(()), normalizers


def _targets(target: Layout, weight: Layout | None) -> Targets:
    ignored: Any = Late(int64)
    return Targets(target.buffer, weight and weight.buffer, ignored)


def _loss_launch(
    x: Layout, target: Layout, weight: Layout | None, _: type, *results: Layout | None, reduction: str
) -> Launch:
    buffers = [each and each.buffer for each in results]
    return class_loss.prepare(
        x.buffer, _targets(target, weight), *buffers, lines_along(x, _class_dim(x.ndim)), reduction
    )


def target_weights(
    x: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Which targets count, their classes with 0 for the others, and their weights."""
    target = target.long() if x.ndim > 1 else target.long().reshape(())
    counts = target != ignore_index
    classes = where(counts, target, 0)
    weights = x.new_ones(()) if weight is None else weight.gather(0, classes.reshape(-1)).view(classes.shape)
    return counts, classes, where(counts, weights, 0.0)


def _loss_definition(
    x: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, *, reduction: str, from_logits: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    dim = _class_dim(x.ndim)
    counts, classes, weights = target_weights(x, target, weight, ignore_index)
    logarithms, normalizers = x, None
    if from_logits:
        logarithms, top = x.log_softmax(dim), x.detach().amax(dim, True)
        normalizers = x.new_empty((2, classes.numel()))
        normalizers[0], normalizers[1] = top.reshape(-1), (x.detach() - top).logsumexp(dim).reshape(-1)
    losses = where(counts, -logarithms.gather(dim, classes.unsqueeze(dim)).squeeze(dim) * weights, 0.0)
    total_weight = weights.sum()
    loss = losses.sum() / total_weight if reduction == "mean" else reduce_losses(losses, reduction)
    return loss, total_weight, normalizers


def _backward_layout(
    grad: Layout,
    x: Layout | None,
    target: Layout,
    weight: Layout | None,
    ignore_index: type,
    total_weight: Layout,
    normalizers: Layout | None,
    *,
    shape: Ints,
    reduction: str,
) -> Layout:
    return grad.resized(shape)


def _backward_launch(
    grad: Layout,
    x: Layout | None,
    target: Layout,
    weight: Layout | None,
    _: type,
    *rest: Any,
    shape: Ints,
    reduction: str,
) -> Launch:
    buffers, lines = [each and each.buffer for each in rest], lines_along(rest[-1], _class_dim(len(shape)))
    return class_loss_backward.prepare(
        grad.buffer, x and x.buffer, _targets(target, weight), *buffers, lines, reduction
    )


def _backward_definition(
    grad: Tensor,
    x: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    *_: Any,
    shape: Ints,
    reduction: str,
) -> Any:
    def loss(scores: Tensor) -> Tensor:
        return _loss_definition(
            scores, target, weight, ignore_index, reduction=reduction, from_logits=x is not None
        )[0]

    # Without logits the loss is linear, and any point gives its gradient.
    return gradients_of(loss, [grad.new_zeros(shape) if x is None else x], [grad])[0]


BACKWARD = Primitive(
    "class_loss_backward", _backward_layout, _backward_launch, definition=_backward_definition
)


def _gradient_of_logits(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    total_weight: Tensor,
    normalizers: Tensor,
    reduction: str,
) -> Tensor:
    operands = grad.contiguous(), x, target, weight, ignore_index, total_weight, normalizers
    return apply(BACKWARD, operands, (x._layout.shape, reduction))


def _gradient_of_logarithms(
    grad: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    total_weight: Tensor,
    layouts: Sequence[Layout],
    reduction: str,
) -> Tensor:
    operands = grad.contiguous(), None, target, weight, ignore_index, total_weight, None
    return apply(BACKWARD, operands, (layouts[0].shape, reduction))


def _loss(name: str, gradient: Any, from_logits: bool) -> Primitive:
    """A loss of contiguous operands."""
    return Primitive(
        name,
        partial(_loss_layouts, name),
        _loss_launch,
        [gradient, None, None, None],
        results=("loss", "total_weight", "normalizers"),
        differentiable=1,
        definition=partial(_loss_definition, from_logits=from_logits),
    )


NLL_LOSS = _loss("nll_loss", _gradient_of_logarithms, False)
CROSS_ENTROPY = _loss("cross_entropy", _gradient_of_logits, True)


def _run(
    loss: Primitive, input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str
) -> tuple[Tensor, Tensor, Tensor | None]:
    if weight is not None:
        if weight.requires_grad and is_grad_enabled():
            raise RuntimeError(f"{loss.name} is not differentiable with respect to `weight`: detach it.")
        weight = weight.contiguous()
    return apply(loss, (input.contiguous(), target.contiguous(), weight, ignore_index), (reduction,))


def _require_pair(name: str, input: Any, target: Any) -> None:
    if not isinstance(input, Tensor) or not isinstance(target, Tensor):
        raise TypeError(
            f"{name}: expected two tensors, but got {type(input).__name__} and {type(target).__name__}."
        )


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each target's class, times that class's weight.

    The input has the shape (C), (N, C) or (N, C, ...), and the target the same without C. Targets that equal
    `ignore_index` count for nothing. The mean divides by the sum of the targets' weights.
    """
    _require_pair("nll_loss", input, target)
    return _run(
        NLL_LOSS, input, target, weight, ignore_index, chosen_reduction(size_average, reduce, reduction)
    )[0]


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the `log_softmax` of logits. A target of the input's own shape holds probabilities.

    `label_smoothing` is the share of each target that is spread evenly over all classes.

    >>> round(gw.nn.functional.cross_entropy(gw.zeros(1, 2), gw.tensor([0])).item(), 4)
    0.6931
    """
    _require_pair("cross_entropy", input, target)
    reduction, shape = chosen_reduction(size_average, reduce, reduction), input._layout.shape
    if label_smoothing > 1:
        raise RuntimeError(
            f"cross_entropy: label_smoothing must be between 0.0 and 1.0, but got {label_smoothing}."
        )
    if shape == target._layout.shape:
        if ignore_index >= 0:
            raise RuntimeError(f"cross_entropy: ignore_index={ignore_index} can't apply to probabilities.")
        return _against_probabilities(input, target, weight, reduction, label_smoothing)
    if label_smoothing <= 0:
        return _run(CROSS_ENTROPY, input, target, weight, ignore_index, reduction)[0]
    dim = _class_dim(len(shape))
    logarithms = input.log_softmax(dim)
    loss, total_weight, _ = _run(NLL_LOSS, logarithms, target, weight, ignore_index, reduction)
    even = where(
        target.reshape(shape[:dim] + shape[dim + 1 :]).long() == ignore_index,
        0.0,
        _weighted(logarithms, weight).sum(dim),
    )
    even = even.sum() / total_weight if reduction == "mean" else reduce_losses(even, reduction)
    return loss * (1 - label_smoothing) - even * label_smoothing / shape[dim]


def _weighted(terms: Tensor, weight: Tensor | None) -> Tensor:
    return terms if weight is None else terms * weight.view(-1, *[1] * (terms.ndim - 2))


def _against_probabilities(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, smoothing: float
) -> Tensor:
    if not target.is_floating_point():
        raise RuntimeError(
            "cross_entropy: a target of the input's shape holds probabilities, and can't be "
            f"{target.dtype.name}. Convert it with `.float()`."
        )
    dim = _class_dim(input.ndim)
    classes = input.size(dim)
    _check_weight("cross_entropy", None if weight is None else weight._layout, classes)
    if smoothing > 0:
        target = target * (1 - smoothing) + smoothing / max(classes, 1)
    return reduce_losses(-_weighted(input.log_softmax(dim) * target, weight).sum(dim), reduction)
