"""Normalisations. They compute in float32 at least, whatever `stash_type` allows."""

from typing import Any, Literal

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.shapes import wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.tensors import Element
from gradwell.deploy.onnx_import.values import is_same
from gradwell.nn import functional as F


def _refuse_old_training(keywords: dict[str, Any]) -> None:
    if keywords["outputs"] > 1 and not keywords.get("training_mode"):
        raise NotImplementedError("its outputs for training are supported from opset 14, by `training_mode`.")


@operator("BatchNormalization", check=_refuse_old_training)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    outputs: int,
    epsilon: float,
    momentum: float,
    training_mode: Flag = 0,
    spatial: Literal[1] = 1,
) -> tuple[Tensor, ...]:
    wide = dtypes.promote_types(x.dtype, dtypes.promote_types(scale.dtype, mean.dtype))
    values, scale, bias = x.to(wide), scale.to(wide), bias.to(wide)
    if not training_mode:
        statistics = mean.detach().to(wide), variance.detach().to(wide)
        return (F.batch_norm(values, *statistics, scale, bias, eps=epsilon).to(x.dtype),)
    own_variance, own_mean = ops.var_mean(values, (0, *range(2, x.ndim)), correction=0)
    return (
        F.batch_norm(values, None, None, scale, bias, training=True, eps=epsilon).to(x.dtype),
        (mean * momentum + own_mean * (1 - momentum)).to(mean.dtype),
        (variance * momentum + own_variance * (1 - momentum)).to(mean.dtype),
    )


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, bias, epsilon)


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float, stash_type: Element
) -> Tensor:
    return F.group_norm(x, num_groups, scale, bias, epsilon)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    outputs: int,
    axis: int,
    epsilon: float,
    stash_type: Element,
) -> tuple[Tensor, ...]:
    axes = tuple(range(wrap_dim(axis, x.ndim), x.ndim))
    shape = x.shape[axes[0] :]
    if all(each is None or is_same(each.shape, shape) for each in (scale, bias)):
        result = F.layer_norm(x, shape, scale, bias, epsilon)
    else:
        result = F.layer_norm(x, shape, eps=epsilon) * scale
        result = result if bias is None else result + bias
    if outputs == 1:
        return (result,)
    variance, mean = ops.var_mean(x.to(stash_type), axes, keepdim=True, correction=0)
    return result, mean, (variance + epsilon).rsqrt()


@operator("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: Element) -> Tensor:
    shape = x.shape[wrap_dim(axis, x.ndim) :]
    if is_same(scale.shape, shape) and scale.dtype is x.dtype:
        return F.rms_norm(x, shape, scale, epsilon)
    return F.rms_norm(x, shape, eps=epsilon).to(scale.dtype) * scale


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int, p: Literal[1, 2]) -> Tensor:
    norms = x.norm(p, axis, keepdim=True)
    return x / norms.where(norms != 0, 1)


@operator("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    wide = x.float() if x.dtype.is_half else x
    squares = F.pad(wide.square(), [0, 0] * (x.ndim - 2) + [(size - 1) // 2, size // 2])
    return (wide / (squares.unfold(1, size, 1).mean(-1) * alpha + bias).pow(beta)).to(x.dtype)
