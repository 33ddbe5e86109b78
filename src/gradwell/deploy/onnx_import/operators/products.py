"""Matrix products and determinants."""

from gradwell import linalg, ops
from gradwell.core import dtypes
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.nn import functional as F


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, transA: Flag, transB: Flag
) -> Tensor:
    if b.ndim != 2:
        raise ValueError(f"The second factor must be a matrix, and it has the shape {tuple(b.shape)}.")
    a, weight, c = a.mT if transA and a.ndim > 1 else a, b if transB else b.t(), c if beta else None
    if alpha == 1 and (c is None or beta == 1):
        return F.linear(a, weight, c)
    computed = a.dtype if a.is_floating_point() else dtypes.float64
    scaled = F.linear(a, weight).to(computed) * alpha
    return (scaled if c is None else scaled + c.to(computed).expand(scaled.shape) * beta).to(a.dtype)


@operator("Einsum")
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation, *tensors).to(tensors[0].dtype)


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    return linalg.det(x.float() if x.dtype.is_half else x).to(x.dtype)
