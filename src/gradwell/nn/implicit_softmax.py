"""`F.softmax` and `F.log_softmax`, which unlike the operations let older programs leave out `dim`.

`_stacklevel` only holds its place among PyTorch's arguments: a warning finds the user's line itself.
"""

from __future__ import annotations

from gradwell.core.dtypes import DType
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.ops.softmax import log_softmax as _log_softmax
from gradwell.ops.softmax import softmax as _softmax


def _class_dim(input: Tensor) -> int:
    """Where the classes are, if 1 or 3 dimensions are taken for one vector or one image without a batch."""
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warn(f"Implicit dimension choice for softmax is deprecated: pass {dim=}.")
    return dim


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """`exp(input)`, scaled to sum to 1 along `dim`. With `dtype`, the input is converted first."""
    return _softmax(input, _class_dim(input) if dim is None else dim, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """The logarithm of `softmax`, accurate where that would round to zero."""
    return _log_softmax(input, _class_dim(input) if dim is None else dim, dtype)


def softmin(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: DType | None = None
) -> Tensor:
    """`softmax(-input)`."""
    return softmax(-input, dim, dtype=dtype)
