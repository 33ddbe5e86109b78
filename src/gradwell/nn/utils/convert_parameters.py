"""Packing all of a model's parameters in one vector, and the way back."""

from __future__ import annotations

from collections.abc import Iterable

from gradwell.core.tensor import Tensor
from gradwell.ops.joining import cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the parameters' elements, end to end."""
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """The reverse of `parameters_to_vector`. The parameters then share the vector's memory."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"expected a tensor, but got {type(vec).__name__}.")
    parameters, start = list(parameters), 0
    if vec.shape != (wanted := (sum(parameter.numel() for parameter in parameters),)):
        raise RuntimeError(f"The parameters need a vector of shape {wanted}, and this is {tuple(vec.shape)}.")
    for parameter in parameters:
        parameter.data = vec.detach().narrow(0, start, parameter.numel()).view_as(parameter)
        start += parameter.numel()
