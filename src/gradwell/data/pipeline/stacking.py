"""Joins elements into a batch, leaf by leaf, with or without padding."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwell.core.tensor import allocate
from gradwell.core.trees import outline
from gradwell.data.pipeline.elements import array_leaf, dict_like, layout_for, tuple_like

_LEAST_POOLED_BYTES = 1 << 20  # from here, fresh pages from the system cost more than filling them


def _option_at(option: Any, key: Any, model: Any) -> Any:
    """An option has the elements' structure, or is one value for a whole branch."""
    if not isinstance(option, tuple | list | dict):
        return option
    is_alike = isinstance(option, dict) == isinstance(model, dict) and len(option) == len(model)
    if not is_alike or (isinstance(option, dict) and key not in option):
        raise ValueError(
            f"padded_batch: {option!r} must have the structure of the element, {outline(model)}."
        )
    return option[key]


def combine(join: Callable[..., Any], elements: Sequence[Any], *options: Any) -> Any:
    """Call `join` with the elements' leaves at each place, and with what each option has there."""
    first = elements[0]
    if not isinstance(first, tuple | dict):
        return join(elements, *options)
    for each in elements:
        if isinstance(first, dict):
            is_alike = isinstance(each, dict) and each.keys() == first.keys()
        else:
            is_alike = isinstance(each, tuple) and len(each) == len(first)
        if not is_alike:
            raise ValueError(f"A batch needs elements of one structure: {outline(first)}, {outline(each)}.")
    parts = {
        key: combine(join, [each[key] for each in elements], *(_option_at(o, key, first) for o in options))
        for key in (first if isinstance(first, dict) else range(len(first)))
    }
    return dict_like(first, parts) if isinstance(first, dict) else tuple_like(first, parts.values())


def _arrays_of_one_dtype(leaves: Sequence[Any]) -> list[np.ndarray]:
    arrays = [
        np.array(each, object) if isinstance(each, str | bytes) else array_leaf(each) for each in leaves
    ]
    for each in arrays:
        if not isinstance(each, np.ndarray):
            raise TypeError(
                f"A batch holds tensors and strings, and an element has a {type(each).__name__} there. "
                "Convert it in a `map` first."
            )
    # An empty list, such as the words of an empty line, has no dtype of its own.
    dtype = next((each for each in arrays if each.size), arrays[0]).dtype
    for place, each in enumerate(arrays):
        if each.dtype != dtype:
            if each.size:
                dtypes = f"{dtype} and {each.dtype}".replace("object", "string")
                raise TypeError(f"A batch needs elements of one dtype, and these have {dtypes}.")
            arrays[place] = np.empty(each.shape, dtype)
    return arrays


def stack_leaves(leaves: Sequence[Any]) -> Any:
    if type(leaves[0]) is int:
        return np.array(leaves, np.int64)
    if leaves[0] is None and all(each is None for each in leaves):
        return None
    arrays = _arrays_of_one_dtype(leaves)
    first = arrays[0]
    for each in arrays:
        if each.shape != first.shape:
            raise ValueError(
                f"A batch needs elements of one shape, and these have {first.shape} and {each.shape}. "
                "Use padded_batch, or give images one `size`."
            )
    if first.dtype.hasobject:
        return np.stack(arrays)
    if first.nbytes * len(arrays) < _LEAST_POOLED_BYTES:
        return np.array(arrays, first.dtype)
    batch = allocate(layout_for((len(arrays), *first.shape), first.dtype))
    np.stack(arrays, out=array_leaf(batch))
    return batch


def stack(elements: Sequence[Any]) -> Any:
    return combine(stack_leaves, elements)


def _filler(value: Any, arrays: list[np.ndarray]) -> Any:
    dtype = arrays[0].dtype
    if dtype.hasobject:
        empty = next((each.flat[0][:0] for each in arrays if each.size), "")
        filler, fits = empty if value is None else value, isinstance(value, str | bytes | None)
    else:
        given = np.asarray(0 if value is None else array_leaf(value))
        with np.errstate(all="ignore"):
            filler = None if given.ndim or given.dtype.kind in "OSU" else given.astype(dtype)
        fits = filler is not None and (dtype.kind not in "biu" or filler == given)
    if not fits:
        raise TypeError(f"padded_batch can't pad {'strings' if dtype.hasobject else dtype} with {value!r}.")
    return filler


def pad_leaves(leaves: Sequence[Any], shape: Any, value: Any) -> np.ndarray:
    arrays = _arrays_of_one_dtype(leaves)
    if shape is None:
        shape = [None] * arrays[0].ndim
    sizes = [-1 if size is None else operator.index(size) for size in (shape if np.ndim(shape) else [shape])]
    for each in arrays:
        if each.ndim != len(sizes) or any(0 <= size < own for size, own in zip(sizes, each.shape)):
            raise ValueError(f"padded_batch can't pad an element of shape {each.shape} to {shape}.")
    longest = map(max, zip(*(each.shape for each in arrays)))
    batch = np.empty((len(arrays), *map(max, sizes, longest)), arrays[0].dtype)
    batch.fill(_filler(value, arrays))
    for index, each in enumerate(arrays):
        corner: Any = (index, *map(slice, each.shape), ...)
        batch[corner] = each
    return batch
