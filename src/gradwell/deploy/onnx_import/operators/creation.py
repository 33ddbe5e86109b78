"""Tensors made from a shape or a range."""

import math

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.shapes import wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.operators.shapes import along
from gradwell.deploy.onnx_import.registry import operator
from gradwell.deploy.onnx_import.tensors import Element
from gradwell.deploy.onnx_import.values import Filling, Int, Ints, Value, as_number
from gradwell.graph.symbols import maximum


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Filling | None = None) -> Tensor:
    return ops.full(shape, as_number(value) if value else 0, dtype=value.dtype if value else dtypes.float32)


@operator("Range", settings=[0, 1, 2])
def range_(start: Value, limit: Value, delta: Value, *, stash_type: Element = dtypes.float32) -> Tensor:
    dtype, (first, stop, step) = start.dtype, map(as_number, (start, limit, delta))
    if step == 0:
        raise ValueError("A range's step can't be 0.")
    if all(type(each) is not float or each.is_integer() for each in (first, stop, step)):
        first, stop, step = (int(each) if type(each) is float else each for each in (first, stop, step))
        count, computed = -((first - stop) // step), dtypes.int64
    else:
        count, computed = math.ceil((stop - first) / step), dtypes.float64
    places = ops.arange(maximum(count, 0), dtype=computed)
    return (places if (first == 0) is True and step == 1 else places * step + first).to(dtype)


@operator("EyeLike")
def eye_like(like: Value, *, k: int, dtype: Element | None = None) -> Tensor:
    rows, columns = like.shape
    return (ops.arange(rows).unsqueeze(1) + k == ops.arange(columns)).to(dtype or like.dtype)


@operator("RandomNormal", folds=False)
def random_normal(*, shape: list[int], dtype: Element, mean: float, scale: float) -> Tensor:
    return ops.randn(shape, dtype=dtype) * scale + mean


@operator("RandomNormalLike", folds=False)
def random_normal_like(like: Value, *, mean: float, scale: float, dtype: Element | None = None) -> Tensor:
    return random_normal(shape=like.shape, dtype=dtype or like.dtype, mean=mean, scale=scale)


@operator("OneHot", settings=[2])
def one_hot(indices: Tensor, depth: Int, values: Tensor, *, axis: int, version: int) -> Tensor:
    count, axis = int(depth) if type(depth) is float else depth, wrap_dim(axis, indices.ndim + 1)
    classes = indices.long().unsqueeze(axis)
    if version >= 11:
        classes = ops.where(classes < 0, classes + count, classes)
    return ops.where(classes == along(ops.arange(count), axis, classes.ndim), values[1], values[0])
