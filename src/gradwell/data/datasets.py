"""Datasets, which are read by index or as a stream, and the ways to join and split them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from gradwell.core.devices import cpu
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.ops.generators import Generator
from gradwell.ops.random import randperm

Example = TypeVar("Example", covariant=True)


class Dataset(Generic[Example]):
    """Examples that are read by index. Write `__getitem__`, and `__len__` for the default samplers.

    One that reads many at once more quickly can add `__getitems__(indices)`, which returns a list.
    """

    def __getitem__(self, index: Any) -> Example:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __add__(self, other: Any) -> Dataset[Example]:
        return ConcatDataset([self, other])


class Share(NamedTuple):
    """Which of a loader's workers is reading, and how many examples in a row go into one batch."""

    worker: int
    workers: int
    length: int


class IterableDataset(Dataset[Example], Iterable[Example]):
    """Examples that come as a stream. Write `__iter__`.

    Each worker of a loader runs its own copy, so use `get_worker_info` to give each a different share.
    """

    def __add__(self, other: Any) -> Dataset[Example]:
        return ChainDataset([self, other])

    def _plan_pass(self, seed: int) -> Any:
        """What all of a loader's workers must agree on in one epoch. Only a `gw.data.Dataset` has any."""

    def _read_share(self, plan: Any, share: Share | None) -> Iterator[Any]:
        return iter(self)


def read_many(dataset: Any, indices: Iterable[Any]) -> Any:
    reader = getattr(dataset, "__getitems__", None)
    return reader(indices) if reader else [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """An example is a tuple with one row of each tensor.

    >>> TensorDataset(gw.tensor([1.0, 2.0]), gw.tensor([5, 6]))[1]
    (tensor(2.), tensor(6))
    """

    def __init__(self, *tensors: Tensor) -> None:
        if len({tensor.size(0) for tensor in tensors}) > 1:
            raise AssertionError(f"Size mismatch between tensors: they have {[*map(len, tensors)]} rows.")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Datasets of one length, side by side. An example is a tuple, or a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset takes one or more datasets, all by position or all by name.")
        self.datasets: Any = args or kwargs
        self._parts = args or tuple(kwargs.values())
        if len(set(map(len, self._parts))) > 1:
            raise ValueError(f"Size mismatch between datasets: their lengths are {[*map(len, self._parts)]}.")

    def _joined(self, parts: Iterable[Any]) -> Any:
        return dict(zip(self.datasets, parts)) if isinstance(self.datasets, Mapping) else tuple(parts)

    def __getitem__(self, index: Any) -> Any:
        return self._joined(part[index] for part in self._parts)

    def __getitems__(self, indices: Sequence[Any]) -> list[Any]:
        columns = [read_many(part, indices) for part in self._parts]
        return [self._joined(row) for row in zip(*columns, strict=True)]

    def __len__(self) -> int:
        return len(self._parts[0])


class ConcatDataset(Dataset[Example]):
    """Indexed datasets, end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(each, IterableDataset) for each in self.datasets):
            raise AssertionError("ConcatDataset takes one or more indexed datasets. For streams, chain them.")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> Example:
        if index < -len(self):
            raise ValueError(f"The index {index} is out of range for {len(self)} examples.")
        index = index + len(self) if index < 0 else index
        if (which := bisect.bisect(self.cumulative_sizes, index)) == len(self.datasets):
            raise IndexError(f"The index {index} is out of range for {len(self)} examples.")
        return self.datasets[which][index - self.cumulative_sizes[which - 1] if which else index]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """Streams, end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[Any]:
        for each in self.datasets:
            if not isinstance(each, IterableDataset):
                raise AssertionError(f"ChainDataset takes IterableDatasets, not a {type(each).__name__}.")
            yield each

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._streams())

    def _plan_pass(self, seed: int) -> Any:
        if isinstance(self.datasets, Sequence) and type(self).__iter__ is ChainDataset.__iter__:
            return [each._plan_pass(seed + place) for place, each in enumerate(self._streams())]

    def _read_share(self, plan: Any, share: Share | None) -> Iterator[Any]:
        if plan is None:
            return iter(self)
        shares = (each._read_share(own, share) for each, own in zip(self._streams(), plan))
        return itertools.chain.from_iterable(shares)

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


class Subset(Dataset[Example]):
    """The examples of a dataset at some indices."""

    def __init__(self, dataset: Any, indices: Sequence[Any]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> Example:
        chosen = [self.indices[each] for each in index] if isinstance(index, list) else self.indices[index]
        return self.dataset[chosen]

    def __getitems__(self, indices: Sequence[Any]) -> list[Example]:
        if type(self).__getitem__ is not Subset.__getitem__:  # a subclass's own must not be passed by
            return [self[index] for index in indices]
        return read_many(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def random_split(
    dataset: Any, lengths: Sequence[Any], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deal a dataset's examples at random into subsets. `lengths` are counts, or fractions that sum to 1.

    >>> [len(part) for part in random_split(range(10), [0.75, 0.25])]
    [8, 2]
    """
    total, counts = len(dataset), list(lengths)
    if min(counts, default=0) < 0:
        raise ValueError(f"The lengths of a split can't be negative, as in {counts}.")
    if math.isclose(sum(counts), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
        if 0 in counts:
            warn(f"Part {counts.index(0)} of the split has no examples.")
    if sum(counts) != total:
        raise ValueError(f"The lengths {counts} must sum to the dataset's {total} examples, or to 1.")
    order = randperm(total, generator=generator, device=cpu).tolist()
    edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [Subset(dataset, order[start:end]) for start, end in edges]
