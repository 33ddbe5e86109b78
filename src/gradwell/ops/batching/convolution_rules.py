"""Batching rules for convolution and pooling.

Examples that share their filters are more images. With filters of their own, they are more groups.
"""

from __future__ import annotations

from typing import Any

from gradwell.core.primitive import Primitive
from gradwell.core.shapes import contiguous_format
from gradwell.core.tensor import Tensor
from gradwell.ops import convolution, pooling
from gradwell.ops.batching.calls import BatchedCall, Rule


def _merged(batch: Tensor) -> Tensor:
    """The examples' first dimensions, end to end."""
    return batch.flatten(0, 1).contiguous()


def _side_by_side(images: Tensor) -> Tensor:
    """The examples' channels, end to end."""
    return images.transpose(0, 1).flatten(1, 2).contiguous()


def _apart(images: Tensor, size: int) -> Tensor:
    return images.view(images.shape[0], size, images.shape[1] // size, *images.shape[2:]).transpose(0, 1)


def _more_groups(call: BatchedCall) -> Any:
    sliding = call.keywords["sliding"]
    return sliding._replace(groups=sliding.groups * call.size)


def _convolve(call: BatchedCall) -> Any:
    if not call.size:
        return NotImplemented
    if not any(call.is_mapped[1:]):
        return call.run((_merged(call.operands[0]), *call.operands[1:]))
    bias = None if call.operands[2] is None else _merged(call.batch(2))
    operands = _side_by_side(call.batch(0)), _merged(call.batch(1)), bias
    return _apart(call.run(operands, sliding=_more_groups(call)), call.size)


def _input_gradient(call: BatchedCall) -> Any:
    if not call.size:
        return NotImplemented
    images, channels, *plane = call.keywords["shape"]
    if not call.is_mapped[1]:
        operands = _merged(call.operands[0]), call.operands[1]
        return call.run(operands, shape=(call.size * images, channels, *plane))
    operands = _side_by_side(call.batch(0)), _merged(call.operands[1])
    shape = (images, call.size * channels, *plane)
    return _apart(call.run(operands, sliding=_more_groups(call), shape=shape), call.size)


def _weight_gradient(call: BatchedCall) -> Any:
    if not call.size:
        return NotImplemented
    filters, *rest = call.keywords["shape"]
    operands = _side_by_side(call.batch(0)), _side_by_side(call.batch(1))
    return call.run(operands, sliding=_more_groups(call), shape=(call.size * filters, *rest))


def _pool(call: BatchedCall) -> Any:
    """Contiguous planes may have any number of dimensions before them."""
    operands = [call.batch(position).contiguous() for position in range(len(call.operands))]
    return call.run(operands, memory_format=contiguous_format)


RULES: dict[Primitive, Rule] = {
    convolution.CONV2D: _convolve,
    convolution.CONV2D_INPUT_GRADIENT: _input_gradient,
    convolution.CONV2D_WEIGHT_GRADIENT: _weight_gradient,
    **dict.fromkeys((pooling.MAX_POOL, pooling.MAX_POOL_BACKWARD), _pool),
    **dict.fromkeys((pooling.AVERAGE_POOL, pooling.AVERAGE_POOL_BACKWARD), _pool),
}
