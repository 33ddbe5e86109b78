"""Reductions, running totals and softmax."""

import math
from collections.abc import Callable

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.shapes import wrap_dim, wrap_dims
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.operators.shapes import along, flatten
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.values import Int, Ints

Axes = tuple[int, ...]
Reducer = Callable[[Tensor, Axes, bool], Tensor]


def _floats(x: Tensor) -> Tensor:
    """In a dtype that a formula of several steps can be trusted to."""
    return x.float() if x.dtype.is_half else x if x.is_floating_point() else x.double()


def _mean(x: Tensor, axes: Axes, keeps: bool) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keeps)
    return x.sum(axes, keeps).div(math.prod(x.shape[axis] for axis in axes), rounding_mode="trunc")


def _product(x: Tensor, axes: Axes, keeps: bool) -> Tensor:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, keeps)
    return x


def _extreme(x: Tensor, axes: Axes, keeps: bool, is_largest: bool) -> Tensor:
    if all(x.shape[axis] for axis in axes):
        return x.amax(axes, keeps) if is_largest else x.amin(axes, keeps)
    element = x.dtype.element
    ends = (-math.inf, math.inf) if x.is_floating_point() else (element.lowest, element.highest)
    return x.new_full(x.sum(axes, keeps).shape, ends[not is_largest])


_REDUCERS: dict[str, Reducer] = {
    "ReduceSum": lambda x, axes, keeps: x.sum(axes, keeps),
    "ReduceMean": _mean,
    "ReduceProd": _product,
    "ReduceMax": lambda x, axes, keeps: _extreme(x, axes, keeps, True),
    "ReduceMin": lambda x, axes, keeps: _extreme(x, axes, keeps, False),
    "ReduceL1": lambda x, axes, keeps: x.abs().sum(axes, keeps),
    "ReduceL2": lambda x, axes, keeps: _floats(x).norm(2, axes, keeps),
    "ReduceSumSquare": lambda x, axes, keeps: (x.float() if x.dtype.is_half else x).square().sum(axes, keeps),
    "ReduceLogSum": lambda x, axes, keeps: _floats(x).sum(axes, keeps).log(),
    "ReduceLogSumExp": lambda x, axes, keeps: _floats(x).logsumexp(axes, keeps),
}


def _reduction(reducer: Reducer) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: Ints | None = None, *, keepdims: Flag, noop_with_empty_axes: Flag = 0) -> Tensor:
        if not x.ndim or (noop_with_empty_axes and not axes):  # a square or a logarithm is still taken
            return reducer(x.unsqueeze(-1), (x.ndim,), False).to(x.dtype)
        return reducer(x, tuple(wrap_dims(axes or range(x.ndim), x.ndim)), bool(keepdims)).to(x.dtype)

    return run


def _position(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, *, axis: int, keepdims: Flag, select_last_index: Flag = 0) -> Tensor:
        if select_last_index:
            return x.size(axis) - 1 - find(x.flip(axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return run


def _running(scan: Callable[..., Tensor], identity: int) -> Callable[..., Tensor]:
    def run(x: Tensor, axis: Int, *, exclusive: Flag, reverse: Flag) -> Tensor:
        totals = scan(x.flip(axis) if reverse else x, axis).to(x.dtype)
        if exclusive and x.numel():
            first = ops.full_like(totals.narrow(axis, 0, 1), identity)
            totals = ops.cat([first, totals.narrow(axis, 0, x.size(axis) - 1)], axis)
        return totals.flip(axis) if reverse else totals

    return run


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = along(ops.arange(x.size(axis), dtype=dtypes.int64), axis, x.ndim)
    return (x.argmax(axis, keepdim=True) == places).to(x.dtype)


def _softmax(x: Tensor, axis: int) -> Tensor:
    """In float16 each step is rounded, as in ONNX's definition, unless the sum could then overflow."""
    if x.dtype is not dtypes.float16 or not 0 < x.size(axis) <= dtypes.finfo(x.dtype).max:
        return x.softmax(axis)
    powers = (x - x.detach().amax(axis, keepdim=True)).exp()
    return powers / powers.sum(axis, keepdim=True)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX wants the digits of a result near 0 too, so the largest power's 1 stays out of the sum."""
    if not x.numel():
        return x.log_softmax(axis)
    shifted = _floats(x) - x.detach().amax(axis, keepdim=True)
    ones = (shifted == 0).to(shifted.dtype)
    others = (shifted.exp() - ones).sum(axis, keepdim=True) + (ones.sum(axis, keepdim=True) - 1)
    return (shifted - others.log1p()).to(x.dtype)


def _over_classes(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, *, axis: int, version: int) -> Tensor:
        if version >= 13 or wrap_dim(axis, x.ndim) == x.ndim - 1:
            return function(x, axis)
        return function(flatten(x, axis=axis), 1).reshape(x.shape)  # older opsets take all later axes too

    return run


for _name, _reducer in _REDUCERS.items():
    operator(_name)(_reduction(_reducer))
operator("ArgMax")(_position(ops.argmax))
operator("ArgMin")(_position(ops.argmin))
operator("CumSum")(_running(ops.cumsum, 0))
operator("CumProd")(_running(ops.cumprod, 1))
operator("Softmax")(_over_classes(_softmax))
operator("LogSoftmax")(_over_classes(log_softmax))
operator("Hardmax")(_over_classes(_hardmax))


@operator("LogCumSumExp")
def log_cumulative_sum_exp(x: Tensor, *, axis: int) -> Tensor:
    return x.logcumsumexp(axis)
