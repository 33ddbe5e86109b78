"""Matrix products and determinants."""

from gradwell import linalg, ops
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
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"Expected two matrices, but got the shapes {tuple(a.shape)} and {tuple(b.shape)}.")
    a, weight, c = a.t() if transA else a, b if transB else b.t(), c if beta else None
    if alpha == 1 and (c is None or beta == 1):
        return F.linear(a, weight, c)
    if not a.is_floating_point():
        scaled = F.linear(a, weight).double() * alpha
        return (scaled if c is None else scaled + c.double() * beta).to(a.dtype)
    return F.linear(a, weight) * alpha if c is None else ops.addmm(c, a, weight.t(), beta=beta, alpha=alpha)


@operator("Einsum")
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation, *tensors).to(tensors[0].dtype)


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    return linalg.det(x.float() if x.dtype.is_half else x).to(x.dtype)
