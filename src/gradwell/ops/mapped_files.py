"""Files as storages, which is how the `safetensors` package reads one into tensors."""

from __future__ import annotations

import os

import numpy as np

from gradwell.core.devices import cpu
from gradwell.core.storage import Storage

__all__ = ["UntypedStorage"]


class UntypedStorage(Storage):
    """Some of a file's bytes, mapped into memory. `gw.asarray` makes a tensor on them."""

    __slots__ = ()

    def __init__(self, array: np.ndarray) -> None:
        if not isinstance(array, np.ndarray):
            raise NotImplementedError("An UntypedStorage can only be made by its `from_file`.")
        super().__init__(array.ctypes.data, array.nbytes, cpu, array)

    @classmethod
    def from_file(
        cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0
    ) -> UntypedStorage:
        """The first `nbytes` of a file. Writes reach the file only if it is `shared`."""
        return cls(np.memmap(filename, np.uint8, "r+" if shared else "c", shape=(nbytes,)))

    def untyped(self) -> UntypedStorage:
        return self

    def __getitem__(self, part: slice) -> UntypedStorage:
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise NotImplementedError(
                "A storage takes only slices without a step. Index a tensor on it instead."
            )
        return UntypedStorage(self.owner[part])
