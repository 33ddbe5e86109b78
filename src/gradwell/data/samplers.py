"""The orders in which a loader asks a dataset for its examples."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from gradwell.core.devices import cpu
from gradwell.core.dtypes import float64
from gradwell.ops.creation import as_tensor
from gradwell.ops.generators import Generator
from gradwell.ops.random import multinomial, randint, randperm

Key = TypeVar("Key", covariant=True)

_DRAWS_AT_ONCE = 4096  # `num_samples` is often made huge, to mean "for ever"


def draw_seed(generator: Generator | None) -> int:
    return randint(2**62, (), generator=generator, device=cpu).item()


def _permutation(count: int, generator: Generator | None) -> list[int]:
    return randperm(count, generator=generator, device=cpu).tolist()


def _require_count(name: str, value: Any) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ValueError(f"{name} should be a positive integer, but got {name}={value!r}.")


def _require_bool(name: str, value: Any, error: type[Exception] = ValueError) -> None:
    if not isinstance(value, bool):
        raise error(f"{name} should be True or False, but got {name}={value!r}.")


def in_batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    iterator = iter(items)
    while len(batch := list(itertools.islice(iterator, size))) == size:
        yield batch
    if batch and not drop_last:
        yield batch


def count_batches(count: int, size: int, drop_last: bool) -> int:
    return count // size if drop_last else -(-count // size)


class Sampler(Generic[Key]):
    """The base class of samplers. Write `__iter__`, and `__len__` if the loader is to have a length."""

    def __init__(self, data_source: Sized | None = None) -> None:
        """Older subclasses hand their dataset up, where it has no use."""

    def __iter__(self) -> Iterator[Key]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a new order each time. Without `replacement`, none repeats until all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _require_bool("replacement", replacement, TypeError)
        _require_count("num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        count, left = len(self.data_source), self.num_samples
        if left and not count:
            raise ValueError(f"Can't draw {left} samples from an empty dataset.")
        # With a stream of its own, the model's draws don't depend on how far ahead the workers read.
        generator = self.generator or Generator().manual_seed(draw_seed(None))
        while left > 0:
            if self.replacement:
                indices = randint(
                    count, (min(left, _DRAWS_AT_ONCE),), generator=generator, device=cpu
                ).tolist()
            else:
                indices = _permutation(count, generator)[:left]
            yield from indices
            left -= len(indices)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[Any]):
    """These indices, in a new order each time."""

    def __init__(self, indices: Sequence[Any], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[Any]:
        return (self.indices[place] for place in _permutation(len(self), self.generator))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to their weights, which needn't sum to 1."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        _require_count("num_samples", num_samples)
        _require_bool("replacement", replacement)
        self.weights = as_tensor(weights, dtype=float64, device=cpu)
        if self.weights.ndim != 1:
            raise ValueError(
                f"weights should have one dimension, but their shape is {[*self.weights.shape]}."
            )
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        return iter(multinomial(self.weights, len(self), self.replacement, generator=self.generator).tolist())

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Another sampler's indices, in lists.

    >>> list(BatchSampler(range(5), batch_size=2, drop_last=False))
    [[0, 1], [2, 3], [4]]
    """

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        _require_count("batch_size", batch_size)
        _require_bool("drop_last", drop_last)
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)


class DistributedSampler(Sampler[int]):
    """One replica's share of the indices. Call `set_epoch` before each epoch, or the order repeats.

    The shares are of one length: some indices come twice, or with `drop_last` some are left out.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            raise ValueError("There is no process group, so DistributedSampler needs num_replicas and rank.")
        if not 0 <= rank < num_replicas:
            raise ValueError(f"Invalid rank {rank}: it must be from 0 to {num_replicas - 1}.")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = count_batches(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        count, seed = len(self.dataset), self.seed + self.epoch
        order = _permutation(count, Generator().manual_seed(seed)) if self.shuffle else range(count)
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
