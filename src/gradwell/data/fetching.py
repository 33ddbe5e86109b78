"""Makes one batch. The same code runs in the caller's process and in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gradwell.data.datasets import IterableDataset, Share, read_many
from gradwell.data.samplers import in_batches


class Exhausted(Exception):
    """A stream has no more batches."""


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    is_batched: bool
    batch_size: int | None
    drop_last: bool
    stream: Iterator[Any] | None = None

    def restart(self, plan: Any, worker: tuple[int, int] | None = None) -> None:
        """`plan` is a stream's own, for this epoch. `worker` is this one's number, and how many there are."""
        if isinstance(self.dataset, IterableDataset):
            share = None if worker is None else Share(*worker, self.batch_size or 1)
            examples = self.dataset._read_share(plan, share)
            self.stream = (
                in_batches(examples, self.batch_size, self.drop_last) if self.batch_size else examples
            )

    def fetch(self, keys: Any) -> Any:
        """The batch at some indices, or the next of a stream."""
        if self.stream is not None:
            try:
                examples = next(self.stream)
            except StopIteration:
                raise Exhausted from None
        try:
            if self.stream is None:
                examples = read_many(self.dataset, keys) if self.is_batched else self.dataset[keys]
            return self.collate(examples)
        except StopIteration as error:  # which would end the caller's loop early, without a word
            raise RuntimeError("The dataset's __getitem__ or the collate_fn raised StopIteration.") from error
