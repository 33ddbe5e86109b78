"""Tools for writing a distribution, under PyTorch's import path."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from numbers import Real

import gradwell as gw
from gradwell.core.devices import Device
from gradwell.core.dtypes import DType
from gradwell.core.tensor import Tensor

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]

Value = Tensor | float

lazy_property = cached_property


def broadcast_all(*values: Value) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    for value in values:
        if not isinstance(value, Tensor | Real):
            raise ValueError(
                f"A distribution's parameters are tensors or numbers, not {type(value).__name__}."
            )
    model = next((each for each in values if isinstance(each, Tensor)), None)
    dtype, device = (None, None) if model is None else (model.dtype, model.device)
    dtype = dtype if dtype is not None and dtype.is_floating_point else gw.get_default_dtype()
    tensors = [
        each if isinstance(each, Tensor) else gw.scalar_tensor(each, dtype=dtype, device=device)
        for each in values
    ]
    return tuple(gw.broadcast_tensors(*tensors))


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities moved just inside 0 and 1, where their logarithms are finite."""
    eps = gw.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Log-odds if `is_binary`, and otherwise log-probabilities."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The inverse of `probs_to_logits`. Unless `is_binary`, the last dimension holds the choices."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def softplus(value: Tensor) -> Tensor:
    """`log(1 + exp(value))`, exact at any size."""
    return -gw.nn.functional.logsigmoid(-value)


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def _standard_normal(shape: Sequence[int], dtype: DType, device: Device) -> Tensor:
    return gw.randn(shape, dtype=dtype, device=device)


def open_uniforms(shape: Sequence[int], model: Tensor) -> Tensor:
    """Uniform random numbers that are never 0 or 1, with the dtype and device of `model`."""
    return gw.rand(shape, dtype=model.dtype, device=model.device).clamp(min=gw.finfo(model.dtype).eps / 4)
