"""The handle that registering any hook returns."""

from __future__ import annotations

import itertools
from typing import Any, Self

_ids = itertools.count()


class RemovableHandle:
    """Removes a hook, by `remove()` or at the end of a `with` block."""

    def __init__(self, *tables: dict[int, Any]) -> None:
        self.id = next(_ids)
        self._tables = tables

    @classmethod
    def add(cls, table: dict[int, Any], hook: Any) -> RemovableHandle:
        handle = cls(table)
        while handle.id in table:  # an unpickled table has another process's numbers
            handle = cls(table)
        table[handle.id] = hook
        return handle

    def remove(self) -> None:
        for table in self._tables:
            table.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
