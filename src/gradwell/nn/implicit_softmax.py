"""`F.softmax` and `F.log_softmax`, which unlike the operations let older programs leave out `dim`."""

from __future__ import annotations

import warnings

from gradwell.core.dtypes import DType
from gradwell.core.tensor import Tensor
from gradwell.ops.softmax import log_softmax as _log_softmax
from gradwell.ops.softmax import softmax as _softmax


def _class_dim(input: Tensor, stacklevel: int) -> int:
    """Where the classes are, if 1 or 3 dimensions are taken for one vector or one image without a batch."""
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(f"Implicit dimension choice for softmax is deprecated: pass {dim=}.", stacklevel=stacklevel)
    return dim


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`. With `dtype`, the input is converted first."""
    return _softmax(input, _class_dim(input, _stacklevel) if dim is None else dim, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """The logarithm of `softmax`, accurate where that would round to zero."""
    return _log_softmax(input, _class_dim(input, _stacklevel) if dim is None else dim, dtype)
