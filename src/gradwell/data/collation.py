"""Joins a list of examples into a batch that has their structure, with a tensor at each leaf."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from gradwell.core.devices import cpu
from gradwell.core.dtypes import float64
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import tensor
from gradwell.ops.interchange import from_numpy
from gradwell.ops.joining import stack

Rules = dict[Any, Callable[..., Any]]  # by a class or a tuple of classes

_NUMERIC_KINDS = "biufcV"  # bfloat16's is "V"


def _refusal(kind: object) -> TypeError:
    return TypeError(
        f"default_collate: a batch can hold tensors, arrays, numbers, strings, dicts and lists, but found "
        f"{kind}. Give the loader a collate_fn."
    )


def _require_one_shape(batch: Sequence[Any]) -> None:
    for index, each in enumerate(batch):
        if np.shape(each) != np.shape(batch[0]):
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {[*np.shape(batch[0])]} at entry 0 and "
                f"{[*np.shape(each)]} at entry {index}. Pad them, or give the loader a collate_fn."
            )


def _tensors(batch: Sequence[Tensor], *, collate_fn_map: Rules | None = None) -> Tensor:
    return stack(list(batch))


def _arrays(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Tensor:
    first = batch[0]
    if first.dtype.kind not in _NUMERIC_KINDS:
        raise _refusal(f"an array of {first.dtype}")
    _require_one_shape(batch)
    if all(getattr(each, "dtype", None) == first.dtype for each in batch):
        return from_numpy(np.array(batch, first.dtype.newbyteorder("="), order="C"))
    return stack([tensor(each, device=cpu) for each in batch])  # they mix by PyTorch's rules, not NumPy's


def _floats(batch: Sequence[float], *, collate_fn_map: Rules | None = None) -> Tensor:
    return tensor(list(batch), dtype=float64, device=cpu)


def _numbers(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Tensor:
    return tensor(list(batch), device=cpu)


def _texts(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Sequence[Any]:
    return batch


default_collate_fn_map: Rules = {
    Tensor: _tensors,
    np.ndarray: _arrays,
    (np.bool_, np.number): _arrays,
    float: _floats,
    int: _numbers,
    str: _texts,
    bytes: _texts,
}


def _mapping_like(model: Mapping[Any, Any], contents: dict[Any, Any]) -> Any:
    if not isinstance(model, MutableMapping):
        return _rebuilt(type(model), contents)
    twin = copy.copy(model)  # which keeps what else it has, such as a default
    twin.update(contents)
    return twin


def _sequence_like(model: Sequence[Any], contents: list[Any]) -> Any:
    if isinstance(model, tuple):
        return type(model)(*contents) if hasattr(model, "_fields") else contents
    return _rebuilt(type(model), contents)


def _rebuilt(cls: Any, contents: Any) -> Any:
    try:
        return cls(contents)
    except TypeError:  # such as a range
        return contents


def collate(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Any:
    """Walk the examples' containers, and join each leaf by the rule for its class."""
    first, rules = batch[0], collate_fn_map or {}
    rule = rules.get(type(first)) or next((rules[cls] for cls in rules if isinstance(first, cls)), None)
    if rule:
        return rule(batch, collate_fn_map=rules)
    if isinstance(first, Mapping):
        columns = {key: collate([each[key] for each in batch], collate_fn_map=rules) for key in first}
        return _mapping_like(first, columns)
    if not isinstance(first, Sequence) or isinstance(first, str):
        raise _refusal(type(first))
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(
            f"each element in list of batch should be of equal size, and these have {sorted(lengths)} items."
        )
    return _sequence_like(first, [collate(column, collate_fn_map=rules) for column in zip(*batch)])


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first dimension. Strings stay strings.

    >>> default_collate([{"id": 1, "text": "a"}, {"id": 2, "text": "b"}])
    {'id': tensor([1, 2]), 'text': ['a', 'b']}
    """
    return collate(batch, collate_fn_map=default_collate_fn_map)


def default_convert(data: Any) -> Any:
    """One example with its arrays as tensors: what a loader gives when it makes no batches."""
    if isinstance(data, np.ndarray | np.generic):
        return tensor(data, device=cpu) if data.dtype.kind in _NUMERIC_KINDS else data
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _sequence_like(data, [default_convert(each) for each in data])
    return data
