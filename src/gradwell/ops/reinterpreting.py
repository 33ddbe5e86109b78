"""Views that read the same memory as another dtype."""

from __future__ import annotations

from gradwell.core.dispatch import apply, apply_view
from gradwell.core.dtypes import DType, float32, float64
from gradwell.core.layout import Layout, strided
from gradwell.core.primitive import View
from gradwell.core.shapes import contiguous_format
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import method
from gradwell.ops.checks import require_tensors

__all__ = ["view_as_complex", "view_as_real"]


def _pairs_layout(x: Layout) -> Layout:
    require_tensors("view_as_real", x)
    if not x.dtype.is_complex:
        raise RuntimeError(f"view_as_real is only supported for complex tensors, and this is {x.dtype.name}.")
    return x.pairs()


def _has_pairs(x: Layout) -> bool:
    return x.strides[-1] == 1 and all(s % 2 == 0 or n == 1 for n, s in zip(x.shape[:-1], x.strides))


def _complex_layout(x: Layout) -> Layout:
    require_tensors("view_as_complex", x)
    if x.dtype not in (float32, float64):
        error = NotImplementedError if x.dtype.is_half else RuntimeError
        raise error(f"view_as_complex takes float32 or float64, and this is {x.dtype.name}.")
    if x.shape[-1:] != (2,) or not _has_pairs(x):
        raise RuntimeError(
            "view_as_complex needs a last dimension of size 2 and stride 1, and even strides before it, "
            f"but got the shape {x.shape} with strides {x.strides}."
        )
    return strided(x.shape[:-1], [each // 2 for each in x.strides[:-1]], x.dtype.to_complex(), x.device)


def _starts_on(input: Tensor, itemsize: int) -> bool:
    offset = input._address - input._storage.address if type(input._address) is int else 0
    return offset % itemsize == 0


def as_complex(pairs: Tensor) -> Tensor:
    """`view_as_complex`, of a copy if the tensor's strides or offset call for one."""
    if not (_has_pairs(pairs._layout) and _starts_on(pairs, 2 * pairs.itemsize)):
        pairs = pairs.clone(memory_format=contiguous_format)
    return apply(VIEW_AS_COMPLEX, (pairs,))


# A complex gradient is that of the real part plus i times that of the imaginary part, as in PyTorch.
VIEW_AS_REAL: View = View("view_as_real", _pairs_layout, lambda grad: as_complex(grad))
VIEW_AS_COMPLEX: View = View("view_as_complex", _complex_layout, lambda grad: view_as_real(grad))


def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor with a last dimension of size 2, for the real and the imaginary part."""
    return apply_view(VIEW_AS_REAL, input, ())


def view_as_complex(input: Tensor) -> Tensor:
    """A view of a last dimension of size 2 as complex numbers.

    >>> gw.view_as_complex(gw.tensor([[1.0, 2.0]]))
    tensor([1.+2.j])
    """
    view = apply_view(VIEW_AS_COMPLEX, input, ())
    if not _starts_on(input, view._layout.dtype.itemsize):
        raise RuntimeError(f"view_as_complex needs an even storage offset, not {input.storage_offset()}.")
    return view


def _retyped_layout(x: Layout, *, dtype: DType) -> Layout:
    old, new = x.dtype.itemsize, dtype.itemsize
    if old == new:
        return x.retyped(dtype)
    if not x.ndim or x.strides[-1] != 1 or any(each * old % new for each in (x.shape[-1], *x.strides[:-1])):
        raise RuntimeError(
            f"view: {x.dtype.name} of shape {x.shape} and strides {x.strides} can't be seen as {dtype.name}. "
            f"It needs a last dimension of stride 1, and rows that start and end on multiples of {new} bytes."
        )
    strides = [each * old // new for each in x.strides[:-1]]
    return strided((*x.shape[:-1], x.shape[-1] * old // new), (*strides, 1), dtype, x.device)


RETYPE = View("view_dtype", _retyped_layout, None)


@method
def _view_dtype(input: Tensor, dtype: DType) -> Tensor:
    """The same bits as another dtype, with no history. The last dimension changes with the element size."""
    if dtype.category == 0 < input.dtype.category:
        raise NotImplementedError("view: `dtype` can't be bool, which holds only 0 or 1. Use `x != 0`.")
    if not _starts_on(input, dtype.itemsize):
        raise RuntimeError(f"view: a {dtype.name} can't start at storage offset {input.storage_offset()}.")
    return apply(RETYPE, (input,), (dtype,))
