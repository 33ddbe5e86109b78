"""Quantised tensors. Their products are taken in float64, which holds every sum exactly."""

from typing import Annotated, Any

from onnx import TensorProto

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.dtypes import DType
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.operators.convolution import conv
from gradwell.deploy.onnx_import.operators.shapes import along
from gradwell.deploy.onnx_import.operators.windows import AutoPad, PerAxis
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.tensors import QUANTIZED, dtype_of

Levels = tuple[DType, int, int]  # the dtype that holds a type's numbers, the least of them and the greatest


def _levels_of(dtype: DType) -> Levels:
    return dtype, int(dtype.element.lowest), int(dtype.element.highest)


def _levels(code: int) -> Levels:
    if code not in QUANTIZED or QUANTIZED[code][0].is_floating_point:
        return _levels_of(dtype_of(code, "its result"))
    dtype, bits = QUANTIZED[code]
    least = 0 if TensorProto.DataType.Name(code).startswith("U") else -(1 << bits - 1)
    return dtype, least, least + (1 << bits) - 1


Chosen = Annotated[Any, lambda code: dtype_of(code) if code else None]  # a dtype, or None for the default


def _spread(setting: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point as it broadcasts: it is for the tensor, each slice, or each block."""
    if block_size:
        return setting.index_select(axis, ops.arange(x.size(axis)) // block_size)
    if setting.ndim > 1:
        return setting
    return setting.reshape(()) if setting.numel() == 1 else along(setting, axis, x.ndim)


def _quantized(ratios: Tensor, zero_point: Tensor | None, levels: Levels) -> Tensor:
    dtype, least, greatest = levels
    rounded = ratios.round().float()
    return (rounded if zero_point is None else rounded + zero_point.float()).clamp(least, greatest).to(dtype)


@operator("QuantizeLinear", settings=[1, 2])
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    output_dtype: Annotated[Levels, _levels],
    axis: int = 1,
    block_size: int = 0,
    precision: Chosen = None,
    saturate: Flag = 1,  # which concerns only the 8-bit floats
) -> Tensor:
    computed = precision or (scale.dtype if scale.is_floating_point() else dtypes.float64)
    ratios = x.to(computed) / _spread(scale, x, axis, block_size).to(computed)
    return _quantized(
        ratios, None if zero_point is None else _spread(zero_point, x, axis, block_size), output_dtype
    )


def _centered(x: Tensor, zero_point: Tensor | None, axis: int, dtype: DType, block_size: int = 0) -> Tensor:
    return (
        x.to(dtype)
        if zero_point is None
        else x.to(dtype) - _spread(zero_point, x, axis, block_size).to(dtype)
    )


@operator("DequantizeLinear", settings=[0, 1, 2])
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Chosen = None,
) -> Tensor:
    steps = _centered(x, zero_point, axis, dtypes.float32, block_size)
    return (steps * _spread(scale, x, axis, block_size).float()).to(output_dtype or scale.dtype)


@operator("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return (_centered(a, a_zero, -2, dtypes.float64) @ _centered(b, b_zero, -1, dtypes.float64)).long().int()


@operator("QLinearMatMul", settings=[1, 4, 6])
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero, b_zero)
    factor = _spread(a_scale, sums, -2) * _spread(b_scale, sums, -1) / _spread(scale, sums, -2)
    return _quantized(sums.double() * factor.double(), _spread(zero, sums, -2), _levels_of(zero.dtype))


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    **sliding: PerAxis,
) -> Tensor:
    operands = _centered(x, x_zero, 1, dtypes.float64), _centered(weight, weight_zero, 0, dtypes.float64)
    keywords: dict[str, Any] = sliding
    return conv(*operands, auto_pad=auto_pad, **keywords).round().long().int()  # Winograd's way isn't exact


@operator("QLinearConv", settings=[1, 4, 6])
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    **sliding: PerAxis,
) -> Tensor:
    sums = conv_integer(x, weight, x_zero, weight_zero, auto_pad=auto_pad, **sliding)
    sums = sums if bias is None else sums + along(bias, 1, sums.ndim)
    factor = _spread(x_scale * weight_scale / scale, sums, 1)
    return _quantized(sums.double() * factor.double(), _spread(zero, sums, 1), _levels_of(zero.dtype))
