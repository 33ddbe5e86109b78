"""What flows through a pipeline: tuples and dicts, with tensors and strings at their leaves.

Between stages, a tensor may be a NumPy array, which is cheaper to make. It becomes a `Tensor` where a user
sees it. Many strings are an array of objects. Any other leaf, such as a pillow image, is carried as it is.

An element owns its memory, since a user's function may write to it. What a stage keeps, it copies.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from gradwell.core.devices import cpu
from gradwell.core.dtypes import DTYPES, dtype_of_number, named
from gradwell.core.layout import Layout, dense
from gradwell.core.storage import Storage
from gradwell.core.tensor import Tensor, new_tensor
from gradwell.data.pipeline.columns import Columns
from gradwell.ops.creation import tensor
from gradwell.ops.interchange import as_array

_WIDER = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}


def tuple_like(model: tuple[Any, ...], parts: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(parts) if type(model) is tuple else getattr(model, "_make", tuple)(parts)


def dict_like(model: dict[Any, Any], parts: dict[Any, Any]) -> dict[Any, Any]:
    if type(model) in (dict, Columns):
        return type(model)(parts)
    twin = copy.copy(model)
    twin.update(parts)
    return twin


def map_leaves(change: Callable[[Any], Any], element: Any) -> Any:
    if isinstance(element, tuple):
        return tuple_like(element, [map_leaves(change, part) for part in element])
    if isinstance(element, dict):
        return dict_like(element, {key: map_leaves(change, part) for key, part in element.items()})
    return change(element)


def leaves(element: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, element)
    return found


@lru_cache(maxsize=256)
def _held_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind in "OSUT":
        return np.dtype(object)
    if (name := _WIDER.get(dtype.name, dtype.name)) not in DTYPES:
        raise TypeError(f"A dataset can't hold an array of {dtype}. Convert it to numbers or strings.")
    return DTYPES[name].numpy


def usable(array: np.ndarray) -> Any:
    """An array with a dtype that tensors have, or of objects for strings. One string stands for itself."""
    dtype = _held_as(array.dtype)
    if array.dtype != dtype:
        if array.dtype.name == "uint64" and array.max(initial=0) >= 2**63:
            raise OverflowError(f"{array.max()} is too large for int64, the widest integer dtype.")
        array = array.astype(dtype)
    return array.item() if dtype.hasobject and not array.ndim else array


def _flattened(values: Iterable[Any]) -> Iterator[Any]:
    for each in values:
        if isinstance(each, list | tuple):
            yield from _flattened(each)
        else:
            yield each


def _from_list(values: list[Any]) -> Any:
    kinds = set(map(type, _flattened(values)))
    if kinds and all(issubclass(kind, str | bytes | os.PathLike) for kind in kinds):
        texts = np.array(values, object)
        if any(isinstance(each, list | tuple) for each in texts.flat):
            raise ValueError("A list becomes one tensor, and these lists of strings differ in length.")
        return np.frompyfunc(os.fspath, 1, 1)(texts)
    for kind in kinds:
        if not issubclass(kind, int | float | complex | np.bool_ | np.number | np.ndarray | Tensor):
            raise TypeError(
                f"A list becomes one tensor, all numbers or all strings, and this one holds a {kind.__name__}"
                f"{' among other things' * (len(kinds) > 1)}. Give each part a list, in a tuple or a dict."
            )
    try:
        if all(isinstance(each, Tensor) for each in values) and len({each.dtype for each in values}) == 1:
            return np.stack([as_array(each.detach()) for each in values])
        return tensor(values, device=cpu)
    except ValueError as error:
        error.add_note("A list becomes one tensor. For rows of different lengths, use from_generator.")
        raise


def _as_leaf(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach() if value.requires_grad else value
    if isinstance(value, np.ndarray | np.generic):
        if np.ma.is_masked(value):
            raise ValueError("A dataset can't hold an array's mask. Call `filled` on it.")
        array = np.asarray(value)
        return _as_leaf(array.tolist()) if array.dtype.hasobject and array.size else usable(array)
    if isinstance(value, int | float | complex):
        return np.array(value, dtype_of_number(type(value)).numpy)
    if isinstance(value, list | range):
        return _from_list(list(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return as_element(dict(value))
    return _as_leaf(np.asarray(value)) if hasattr(value, "__array__") else value


def as_element(value: Any) -> Any:
    """A user's value as an element. As in TensorFlow, a list is a tensor and not a structure."""
    return map_leaves(_as_leaf, value)


def as_result(value: Any) -> Any:
    """`as_element` for what a function returns, where a list of tensors is several results."""
    if isinstance(value, list) and any(
        isinstance(each, Tensor | np.ndarray | Mapping) for each in _flattened(value)
    ):
        value = tuple(value)
    return as_element(value)


@lru_cache(maxsize=1024)
def layout_for(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Layout:
    return dense(shape, named(dtype.name), cpu)


def _tensor_leaf(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray) or leaf.dtype.hasobject:
        return leaf
    if not leaf.flags.carray:
        leaf = leaf.copy()
    storage = Storage(leaf.ctypes.data, leaf.nbytes, cpu, leaf)
    return new_tensor(layout_for(leaf.shape, leaf.dtype), storage, storage.address, storage)


def array_leaf(leaf: Any) -> Any:
    return as_array(leaf) if isinstance(leaf, Tensor) else leaf


def _numpy_leaf(leaf: Any) -> Any:
    leaf = array_leaf(leaf)
    return leaf[()] if isinstance(leaf, np.ndarray) and not leaf.ndim else leaf


def _copied_leaf(leaf: Any) -> Any:
    return array_leaf(leaf).copy() if isinstance(leaf, np.ndarray | Tensor) else leaf


def with_tensors(element: Any) -> Any:
    return map_leaves(_tensor_leaf, element)


def with_arrays(element: Any) -> Any:
    return map_leaves(_numpy_leaf, element)


def copied(element: Any) -> Any:
    return map_leaves(_copied_leaf, element)


def as_arguments(element: Any) -> tuple[Any, ...]:
    """A plain tuple is spread over a function's parameters. A named one isn't."""
    element = with_tensors(element)
    return element if type(element) is tuple else (element,)


def row_of(column: Any, index: int) -> Any:
    """A copy of one row of an array, or of a list of arrays."""
    if isinstance(column, list):
        return column[index].copy()
    return usable(column[index, ...].copy())


def count_rows(columns: Any, caller: str) -> int:
    """The first size of a nest of arrays, which they must share."""
    shapes: list[Any] = [each.shape if isinstance(each, np.ndarray) else () for each in leaves(columns)]
    if not shapes or not all(shapes) or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(
            f"{caller} cuts tensors along their first dimension, so each needs one, all of the same size. "
            f"These have the shapes {', '.join(map(str, shapes)) or 'of none'}."
        )
    return shapes[0][0]
