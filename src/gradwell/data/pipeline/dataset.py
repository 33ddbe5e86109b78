"""`Dataset`: each method checks its arguments and adds a stage."""

from __future__ import annotations

import builtins
import glob
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gradwell.core.devices import cpu
from gradwell.core.dtypes import DType, as_dtype, iinfo, int64
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.data.datasets import IterableDataset, Share
from gradwell.data.pipeline import elements, sources
from gradwell.data.pipeline.batching import Batch, Unbatch
from gradwell.data.pipeline.caching import Cache
from gradwell.data.pipeline.interleaving import Interleave
from gradwell.data.pipeline.iterator import DatasetIterator, workers_share
from gradwell.data.pipeline.mapping import Filter, IgnoreErrors, Map, Prefetch
from gradwell.data.pipeline.runs import Run
from gradwell.data.pipeline.sequencing import Concatenate, Repeat, Slice, Zip
from gradwell.data.pipeline.shuffling import Shuffle
from gradwell.data.pipeline.sources import Arrays, Generated, Numbers, Range, Rows
from gradwell.data.pipeline.stage import AUTOTUNE, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Stage, name_of
from gradwell.ops.creation import tensor
from gradwell.runtime.cpu_count import default_thread_count

Result = TypeVar("Result")
PathLike = str | os.PathLike[str]

_TUNED_PREFETCH = 2  # one element that is ready, and one being made
_NOT_PYTORCHS = (
    "Start a gw.data.Dataset with from_tensor_slices, from_generator or a reader. "
    "The class to derive from, as in PyTorch, is gw.utils.data.Dataset."
)


def _integer(name: str, value: Any, least: int | None = None, special: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    number = operator.index(value)
    if least is not None and number < least and number != special:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    return number


def checked_parallel_calls(value: Any) -> int | None:
    return None if value is None else _integer("num_parallel_calls", value, 1, AUTOTUNE)


def _function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not a {type(value).__name__}.")
    return value


def _stage_of(dataset: Any) -> Stage:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"Expected a gw.data.Dataset, but got a {type(dataset).__name__}.")
    return dataset._stage


class Dataset(IterableDataset[Any]):
    """A lazy sequence of elements, with the meaning of `tf.data.Dataset`. Each method gives a new one.

    An element is a tensor or a string, or tuples and dicts of them. Many strings are an array of objects.

    >>> dataset = gw.data.Dataset.range(5).map(lambda x: x * x).batch(2)
    >>> [batch.tolist() for batch in dataset]
    [[0, 1], [4, 9], [16]]
    """

    def __init__(self, stage: Stage | None = None) -> None:
        if not isinstance(stage, Stage):
            raise TypeError(_NOT_PYTORCHS)
        self._stage = stage

    def __init_subclass__(cls, **options: Any) -> None:
        if "__getitem__" in vars(cls) or "__iter__" in vars(cls):  # no step would call them
            raise TypeError(_NOT_PYTORCHS)
        super().__init_subclass__(**options)

    @staticmethod
    def from_tensor_slices(tensors: Any) -> Dataset:
        """An element for each row of some tensors, arrays or lists. Tensors and arrays aren't copied.

        >>> next(iter(gw.data.Dataset.from_tensor_slices({"x": [[1, 2], [3, 4]], "name": ["a", "b"]})))
        {'x': tensor([1, 2]), 'name': 'a'}
        """
        columns = elements.map_leaves(elements.array_leaf, elements.as_element(tensors))
        return Dataset(Rows(Range(elements.count_rows(columns, "from_tensor_slices")), Arrays(columns)))

    @staticmethod
    def from_tensors(tensors: Any) -> Dataset:
        """One element."""
        element = elements.as_element(tensors)
        columns = elements.map_leaves(sources.as_one_row, element)
        return Dataset(Rows(Range(1), Arrays(columns)))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        *,
        args: Sequence[Any] | None = None,
        output_signature: Any = None,
    ) -> Dataset:
        """What `generator(*args)` yields. It is called again for each pass, and to resume one.

        `output_signature` has the elements' structure, with a `gw.TensorSpec`, `str` or `bytes` at each leaf.
        """
        if isinstance(generator, Iterator):
            raise TypeError(
                "generator must be a function, since each pass calls it anew. "
                "Write from_generator(rows, args=(path,)), and not from_generator(rows(path))."
            )
        make = partial(_function("generator", generator), *(args or ()))
        convert = (
            elements.as_result if output_signature is None else partial(sources.conform, output_signature)
        )
        return Dataset(Generated(make, f"from_generator({name_of(generator)})", convert))

    @staticmethod
    def from_loader(loader: Iterable[Any]) -> Dataset:
        """The batches of a `DataLoader`, which is iterated anew for each pass."""
        if not isinstance(loader, Iterable) or isinstance(loader, Iterator):
            raise TypeError(f"from_loader takes a DataLoader, not a {type(loader).__name__}.")
        # A stream's length is only its own estimate.
        is_counted = not isinstance(getattr(loader, "dataset", None), IterableDataset)
        length = operator.length_hint(loader, UNKNOWN_CARDINALITY) if is_counted else UNKNOWN_CARDINALITY
        description = f"from_loader({length if length >= 0 else 'some'} batches)"
        return Dataset(Generated(partial(iter, loader), description, sources.from_loaders_batch, length))

    @staticmethod
    def range(*args: int, output_type: DType = int64) -> Dataset:
        """The numbers of Python's `range(*args)`."""
        numbers, dtype = builtins.range(*args), as_dtype(output_type)
        limits = iinfo(int64 if dtype.is_differentiable else dtype)
        if numbers and not all(limits.min <= end <= limits.max for end in (numbers[0], numbers[-1])):
            raise OverflowError(f"{numbers} doesn't fit {limits.dtype}.")
        return Dataset(Rows(Range(len(numbers), numbers.start, numbers.step), Numbers(dtype.numpy)))

    @staticmethod
    def counter(start: int = 0, step: int = 1) -> Dataset:
        """Integers from `start`, without end."""
        numbers = builtins.range(start, start, step)
        return Dataset(Rows(Range(INFINITE_CARDINALITY, numbers.start, numbers.step), Numbers(int64.numpy)))

    @staticmethod
    def list_files(
        file_pattern: PathLike | Sequence[PathLike], shuffle: bool | None = None, seed: int | None = None
    ) -> Dataset:
        """The paths that match some patterns, shuffled unless `shuffle=False`. `**` matches any folders."""
        patterns = [file_pattern] if isinstance(file_pattern, str | os.PathLike) else list(file_pattern)
        paths = sorted(path for each in patterns for path in glob.glob(os.fspath(each), recursive=True))
        if not paths:
            raise FileNotFoundError(f"No file matches {' or '.join(map(str, patterns))}.")
        dataset = Dataset.from_tensor_slices(paths)
        return dataset.shuffle(len(paths), seed) if shuffle is None or shuffle else dataset

    @staticmethod
    def zip(*args: Any, datasets: Any = None) -> Dataset:
        """Datasets side by side, as far as the shortest goes. Give them one by one, or in a nest."""
        if bool(args) == (datasets is not None):
            raise TypeError("zip takes datasets either by position or as `datasets`.")
        nest = elements.map_leaves(_stage_of, datasets if not args else args[0] if len(args) == 1 else args)
        if not elements.leaves(nest):
            raise ValueError("zip needs at least one dataset.")
        if isinstance(nest, Stage):
            warn("zip got one dataset, and gives it as it is. Write Dataset.zip(a, b), and not a.zip(b).")
        return Dataset(sources.side_by_side(nest) or Zip(nest))

    def _rearranged(self, add: Callable[[Stage], Stage]) -> Dataset:
        """A stage that only chooses among elements works on their indices, where they have any."""
        stage = self._stage
        return Dataset(stage.at(add(stage.inputs[0])) if isinstance(stage, Rows) else add(stage))

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """The function's result for each element. The parts of a tuple are its arguments.

        `num_parallel_calls` threads call it, or with `AUTOTUNE` one for each core while the calls are slow
        enough to gain. Results keep their order, whatever `deterministic` says. Each call has a default
        generator of its own, so what it draws with `gw.rand` and the like doesn't depend on the threads.
        """
        return Dataset(
            Map(self._stage, _function("map_func", map_func), checked_parallel_calls(num_parallel_calls))
        )

    def filter(self, predicate: Callable[..., Any]) -> Dataset:
        """The elements for which the function is true."""
        return Dataset(Filter(self._stage, _function("predicate", predicate), stops=False))

    def take_while(self, predicate: Callable[..., Any]) -> Dataset:
        """The elements before the first for which the function is false."""
        return Dataset(Filter(self._stage, _function("predicate", predicate), stops=True))

    def ignore_errors(self, log_warning: bool = False) -> Dataset:
        """The elements that raise no exception."""
        return Dataset(IgnoreErrors(self._stage, log_warning))

    def shuffle(
        self, buffer_size: int, seed: int | None = None, reshuffle_each_iteration: bool | None = True
    ) -> Dataset:
        """Each element is drawn from a buffer of the next `buffer_size`.

        Without a seed, `gw.manual_seed` decides. `shuffle(dataset.cardinality())` shuffles all of a dataset.
        To split it with `take` and `skip`, give `reshuffle_each_iteration=False`, or the parts overlap.
        """
        size = _integer("buffer_size", buffer_size, 1, UNKNOWN_CARDINALITY)
        size = sys.maxsize if size == UNKNOWN_CARDINALITY else min(size, sys.maxsize)
        if size == sys.maxsize and self._stage.count() == INFINITE_CARDINALITY:
            raise ValueError("The whole of an endless dataset can't be shuffled. Shuffle before `repeat`.")
        seed = None if seed is None else _integer("seed", seed)
        reshuffles = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return self._rearranged(lambda input: Shuffle(input, size, seed, reshuffles))

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """Elements stacked along a new first dimension. `num_parallel_calls` is how many to prefetch."""
        add = partial(Batch, size=_integer("batch_size", batch_size, 1), drops=bool(drop_remainder))
        gathers = isinstance(self._stage, Rows) and self._stage.table.gathers
        batches = self._rearranged(add) if gathers else Dataset(add(self._stage))
        calls = checked_parallel_calls(num_parallel_calls)
        return batches if calls is None else batches.prefetch(calls)

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Like `batch`, with sizes filled out to `padded_shapes`, or where that has None to the longest.

        Both options have the elements' structure. One padding value serves all, and the default is 0 or "".

        >>> rows = gw.data.Dataset.range(1, 3).map(lambda n: gw.ones(int(n), dtype=gw.int64))
        >>> next(iter(rows.padded_batch(2, padding_values=-1))).tolist()
        [[1, -1], [1, 1]]
        """
        size = _integer("batch_size", batch_size, 1)
        return Dataset(Batch(self._stage, size, bool(drop_remainder), (padded_shapes, padding_values)))

    def unbatch(self) -> Dataset:
        """The rows of each element."""
        return Dataset(Unbatch(self._stage))

    def repeat(self, count: int | None = None) -> Dataset:
        """The elements `count` times over, or without end."""
        times = -1 if count is None else _integer("count", count, -1)
        if times == 0:
            return Dataset.range(0)
        return self._rearranged(lambda input: Repeat(input, None if times < 0 else times))

    def take(self, count: int) -> Dataset:
        """The first `count` elements, or with -1 all."""
        limit = _integer("count", count, -1)
        return self._rearranged(partial(Slice, limit=None if limit < 0 else limit))

    def skip(self, count: int) -> Dataset:
        """All but the first `count` elements, or with -1 none."""
        start = _integer("count", count, -1)
        return Dataset.range(0) if start < 0 else self._rearranged(partial(Slice, start=start))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """Every `num_shards`th element, starting with the one at `index`."""
        step, start = _integer("num_shards", num_shards, 1), _integer("index", index, 0)
        if start >= step:
            raise ValueError(f"With {step} shards, index must be from 0 to {step - 1}, not {start}.")
        return self._rearranged(partial(Slice, start=start, step=step))

    def concatenate(self, dataset: Dataset) -> Dataset:
        """These elements, and then the other dataset's."""
        return Dataset(Concatenate(self._stage, _stage_of(dataset)))

    def enumerate(self, start: int = 0) -> Dataset:
        """Pairs of a count and an element."""
        return Dataset.zip(Dataset.counter(start), self)

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """Make a dataset of each element, and take `block_length` elements of `cycle_length` in turn.

        The defaults are 1 and the number of cores. `num_parallel_calls` of the datasets are read at once.

        >>> twice = lambda x: gw.data.Dataset.from_tensors(x).repeat(2)
        >>> [int(each) for each in gw.data.Dataset.range(3).interleave(twice, cycle_length=2)]
        [0, 1, 0, 1, 2, 2]
        """
        cycle = AUTOTUNE if cycle_length is None else _integer("cycle_length", cycle_length, 1, AUTOTUNE)
        cycle = default_thread_count() if cycle == AUTOTUNE else cycle
        block = 1 if block_length is None else _integer("block_length", block_length, 1)
        calls = checked_parallel_calls(num_parallel_calls)
        return Dataset(Interleave(self._stage, _function("map_func", map_func), cycle, block, calls))

    def flat_map(self, map_func: Callable[..., Dataset]) -> Dataset:
        """Make a dataset of each element, and join them end to end."""
        return self.interleave(map_func, cycle_length=1)

    def cache(self, filename: PathLike = "") -> Dataset:
        """Keep the first whole pass's elements for later ones: in memory, or in a file for later programs."""
        return Dataset(Cache(self._stage, Path(filename).absolute() if filename else None))

    def prefetch(self, buffer_size: int) -> Dataset:
        """Have a thread make up to so many elements before they are asked for."""
        depth = _integer("buffer_size", buffer_size, 0, AUTOTUNE)
        return Dataset(Prefetch(self._stage, _TUNED_PREFETCH if depth == AUTOTUNE else depth))

    def apply(self, transformation_func: Callable[[Dataset], Result]) -> Result:
        """`transformation_func(self)`, for the middle of a chain."""
        return transformation_func(self)

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Any], Any]) -> Any:
        """Call `reduce_func(state, element)` for each element, and give the last state."""
        state = elements.with_tensors(elements.copied(elements.as_element(initial_state)))
        for element in self:
            state = elements.with_tensors(elements.as_result(reduce_func(state, element)))
        return state

    def cardinality(self) -> Tensor:
        """The number of elements, or `INFINITE_CARDINALITY`, or `UNKNOWN_CARDINALITY`. Nothing is read."""
        return tensor(self._stage.count(), device=cpu)

    def as_numpy_iterator(self) -> DatasetIterator:
        """An iterator that gives NumPy's arrays and scalars in place of tensors."""
        return DatasetIterator(self._stage, elements.with_arrays)

    def __iter__(self) -> DatasetIterator:
        return DatasetIterator(self._stage, elements.with_tensors)

    def __len__(self) -> int:
        if (count := self._stage.count()) < 0:
            reason = (
                "is endless" if count == INFINITE_CARDINALITY else "has a length that only reading it shows"
            )
            raise TypeError(f"This dataset {reason}.")
        return count

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        raise TypeError("A gw.data.Dataset isn't indexed. Loop over it, or use `skip` and `take`.")

    def __add__(self, other: Any) -> Any:
        return self.concatenate(other) if isinstance(other, Dataset) else super().__add__(other)

    def __repr__(self) -> str:
        return f"<Dataset {' | '.join(self._stage.steps())}>"

    def _plan_pass(self, seed: int) -> Any:
        return seed, self._stage.begin(seed)

    def _read_share(self, plan: Any, share: Share | None) -> Iterator[Any]:
        seed, turns = plan
        if share is None:
            return DatasetIterator(self._stage, elements.with_tensors, Run(seed, turns))
        return workers_share(self._stage, Run(seed, turns, is_in_worker=True), *share)
