"""A table's row or batch: a dict that finds a column however its name is spelt."""

from __future__ import annotations

import unicodedata
from collections.abc import MutableMapping
from typing import Any


def folded(name: Any) -> str:
    """What is left of a column's name when case, spaces and underscores don't count."""
    return "_".join(unicodedata.normalize("NFC", str(name)).casefold().replace("_", " ").split())


class Columns(dict[Any, Any]):
    """Reading, replacing or removing a column ignores case, spaces and underscores in its name."""

    def _key_for(self, name: Any) -> Any:
        """The one key that a name can mean, or else the name."""
        if dict.__contains__(self, name) or not isinstance(name, str):
            return name
        wanted = folded(name)
        found = [key for key in self if folded(key) == wanted]
        return found[0] if len(found) == 1 else name

    def __missing__(self, name: Any) -> Any:
        if name not in self:
            raise KeyError(f"There is no column {name!r}. The columns are {list(self)}.")
        return self[self._key_for(name)]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self._key_for(name))

    def __setitem__(self, name: Any, value: Any) -> None:
        super().__setitem__(self._key_for(name), value)

    def __delitem__(self, name: Any) -> None:
        super().__delitem__(self._key_for(name))

    def get(self, name: Any, default: Any = None) -> Any:
        return super().get(self._key_for(name), default)

    def pop(self, name: Any, *default: Any) -> Any:
        return super().pop(self._key_for(name), *default)

    def setdefault(self, name: Any, default: Any = None) -> Any:
        return super().setdefault(self._key_for(name), default)

    def update(self, *others: Any, **named: Any) -> None:
        MutableMapping.update(self, *others, **named)

    def copy(self) -> Columns:
        return Columns(self)

    def __ior__(self, other: Any) -> Columns:
        self.update(other)
        return self

    def __or__(self, other: Any) -> Columns:
        return self.copy().__ior__(other)

    def __reduce__(self) -> Any:
        """The default sets the items one by one, which would merge columns that differ only in case."""
        return Columns, (dict(self),)
