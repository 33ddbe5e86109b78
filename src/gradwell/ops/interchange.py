"""Tensors to and from NumPy, DLPack and Python's numbers. Arrays share memory, and nothing is copied."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from gradwell.core.autograd.kept import announce_export
from gradwell.core.autograd.rewinding import report
from gradwell.core.devices import cpu
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import bfloat16, named
from gradwell.core.layout import dense, strided
from gradwell.core.modes import modes
from gradwell.core.primitive import View
from gradwell.core.storage import ReadOnlyStorage, Storage
from gradwell.core.tensor import Tensor, allocate, new_tensor
from gradwell.ops.attach import method

__all__ = ["from_dlpack", "from_numpy"]

_DLPACK_CPU = (1, 0)

HOST_READ = View("host_read", lambda x: x, None)  # tells an interceptor that Python is about to see data


class _Exported:
    """Shows a tensor's memory to NumPy, and keeps it alive for as long as the array lives."""

    def __init__(self, tensor: Tensor) -> None:
        layout = tensor._layout
        self.storage = tensor._storage
        self.__array_interface__ = {
            "version": 3,
            "shape": layout.shape,
            "strides": tuple(stride * layout.dtype.itemsize for stride in layout.strides),
            "typestr": layout.dtype.numpy.str,
            "data": (operator.index(tensor._address), isinstance(self.storage, ReadOnlyStorage)),
        }


def _array_on(tensor: Tensor) -> np.ndarray:
    array, dtype = np.asarray(_Exported(tensor)), tensor._layout.dtype
    return array.view(dtype.numpy) if dtype is bfloat16 else array  # which a type string can't name


def as_array(tensor: Tensor, announces: bool = True) -> np.ndarray:
    """A tensor's memory as an array, whatever its history. Every read by the host comes through here."""
    if modes.interceptors:
        tensor = apply(HOST_READ, (tensor,))
    if tensor._layout.device is not cpu:
        raise RuntimeError(
            f"A tensor on the device {str(tensor.device)!r} has no data that can be read here."
        )
    if announces:
        announce_export(tensor)
    return _array_on(tensor)


def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A tensor on the memory of an array: a write to either shows in both."""
    if modes.capture and isinstance(ndarray, Tensor):  # a captured function gets its arrays as tensors
        return ndarray
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(ndarray).__name__})")
    dtype = named(ndarray.dtype.name)
    strides = [stride if size > 1 else abs(stride) for size, stride in zip(ndarray.shape, ndarray.strides)]
    if min(strides, default=0) < 0 or not ndarray.flags.aligned or not ndarray.dtype.isnative:
        raise ValueError(
            "A tensor can't share an array with negative strides, unaligned elements or a foreign byte "
            f"order, and this is {ndarray.dtype.str} with strides {ndarray.strides}. Use gw.tensor(array), "
            "which copies."
        )
    layout = strided(ndarray.shape, [stride // dtype.itemsize for stride in strides], dtype, cpu)
    kind = Storage if ndarray.flags.writeable else ReadOnlyStorage
    storage = kind(ndarray.ctypes.data, layout.span * dtype.itemsize, cpu, ndarray)
    tensor = new_tensor(layout, storage, storage.address, storage)
    return modes.capture.from_array(ndarray, tensor) if modes.capture else tensor


def from_values(array: np.ndarray) -> Tensor:
    """A new tensor with a copy of an array."""
    tensor = allocate(dense(array.shape, named(array.dtype.name), cpu))
    _array_on(tensor)[...] = array
    report(made=(tensor,))
    return modes.capture.constant(tensor) if modes.capture else tensor


@method
def numpy(input: Tensor, *, force: bool = False) -> np.ndarray:
    """An array on the same memory. A tensor that needs gradients must be detached, or `force` be given."""
    if input.requires_grad and not force:
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    if input.is_meta:
        raise TypeError("A tensor on the device 'meta' has no data to give to NumPy.")
    return as_array(input)


@method
def __array__(input: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    return np.array(numpy(input), dtype, copy=copy)


@method
def __array_wrap__(input: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    """NumPy's functions give a tensor for a tensor."""
    return from_numpy(np.asarray(array))


@method
def __dlpack__(input: Tensor, **options: Any) -> Any:
    if input.requires_grad:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    return as_array(input).__dlpack__(**options)


@method
def __dlpack_device__(input: Tensor) -> tuple[int, int]:
    return _DLPACK_CPU


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor on the memory of any object that has `__dlpack__`, such as another framework's tensor."""
    return from_numpy(np.from_dlpack(ext_tensor))


@method
def tolist(input: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return as_array(input).tolist()


@method
def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    if input._layout.numel != 1:
        raise RuntimeError(f"a Tensor with {input.numel()} elements cannot be converted to Scalar")
    return as_array(input).item()


def _only_element(input: Tensor) -> Any:
    if input._layout.numel != 1:
        raise ValueError(
            f"only one element tensors can be converted to Python scalars, and this has {input.numel()}"
        )
    return item(input)


@method
def __bool__(input: Tensor) -> bool:
    if input._layout.numel != 1:
        amount = "more than one value" if input._layout.numel else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {amount} is ambiguous")
    return bool(item(input))


def as_bool(input: Tensor) -> bool:
    """`bool(input)`, which in a graph is a value that is known when that runs."""
    return modes.capture.truth(input) if modes.capture else bool(input)


@method
def __int__(input: Tensor) -> int:
    return int(_only_element(input))


@method
def __float__(input: Tensor) -> float:
    return float(_only_element(input))


@method
def __complex__(input: Tensor) -> complex:
    return complex(_only_element(input))


@method
def __index__(input: Tensor) -> int:
    if input._layout.numel != 1 or input.dtype.is_differentiable:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(item(input))


@method
def __format__(input: Tensor, spec: str) -> str:
    is_number = not input.is_meta and (not input._layout.ndim or (input._layout.numel == 1 and spec))
    return format(item(input), spec) if is_number else object.__format__(input, spec)
