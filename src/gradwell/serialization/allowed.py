"""Which classes and functions a file may name: Gradwell's layers and operations, and what the caller lists.

A name from a file never imports anything outside `gradwell.nn`.
"""

from __future__ import annotations

import pkgutil
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from gradwell.core.tensor import Tensor
from gradwell.serialization.errors import RefusedGlobalError

Global = Callable[..., Any] | tuple[Callable[..., Any], str]

# A file uses these public names where it can, since they stay when code moves.
_PUBLIC_HOMES = ("gradwell.nn", "gradwell.nn.functional", "gradwell")
_OWN_NAME = re.compile(r"gradwell(\.nn(\.\w+)*)?\.\w+")

_lasting: dict[str, Global] = {}
_scopes: dict[object, dict[str, Global]] = {}


def _full_name(value: Any) -> str:
    return f"{value.__module__}.{value.__qualname__}"


def _by_name(globals: Iterable[Global]) -> dict[str, Global]:
    table: dict[str, Global] = {}
    for each in globals:
        if not isinstance(each, tuple) and not hasattr(each, "__qualname__"):
            raise TypeError(f"Safe globals are classes and functions, not {type(each).__name__} objects.")
        table[each[1] if isinstance(each, tuple) else _full_name(each)] = each
    return table


def add_safe_globals(safe_globals: Iterable[Global]) -> None:
    """Let `load` rebuild these classes and refer to these functions, from now on.

    An item may be a pair of a class and the name that the file has for it, as after the class has moved.
    """
    _lasting.update(_by_name(safe_globals))


@contextmanager
def safe_globals(safe_globals: Iterable[Global]) -> Iterator[None]:
    """What `add_safe_globals` does, until the `with` block ends."""
    key = object()
    _scopes[key] = _by_name(safe_globals)
    try:
        yield
    finally:
        del _scopes[key]


def _current() -> dict[str, Global]:
    return {name: each for table in (_lasting, *_scopes.values()) for name, each in table.items()}


def get_safe_globals() -> list[Global]:
    """All that is listed now."""
    return list(_current().values())


def clear_safe_globals() -> None:
    """Forget what `add_safe_globals` was given."""
    _lasting.clear()


def listed(name: str) -> Any:
    """What the caller has listed under a name, or None."""
    found = _current().get(name)
    return found[0] if isinstance(found, tuple) else found


def _own(name: str) -> Any:
    """The class of `gradwell.nn` or the operation that has this name, or None."""
    if not _OWN_NAME.fullmatch(name) or ".__" in name:
        return None
    home, _, attribute = name.rpartition(".")
    try:
        value = vars(pkgutil.resolve_name(f"{home}:")).get(attribute)
    except ImportError:
        return None
    if isinstance(value, type):
        return (
            value if value.__module__.startswith("gradwell.nn.") and not issubclass(value, Tensor) else None
        )
    is_operation = isinstance(value, FunctionType) and value.__module__.split(".")[:2] in (
        ["gradwell", "nn"],
        ["gradwell", "ops"],
    )
    return value if is_operation else None


def name_for(value: Any) -> str | None:
    """What a file calls a class or a function, if `find` can give it back."""
    name = _full_name(value)
    if not name.startswith("gradwell."):
        # A lambda's name is another's too, and a built-in method's doesn't say whose it is.
        return None if name.endswith(">") or value.__module__ is None else name
    for each in (*(f"{home}.{value.__name__}" for home in _PUBLIC_HOMES), name):
        if _own(each) is value:
            return each
    # Such as `Generator`, which a caller can list, and not a class that was made at run time.
    return name if vars(sys.modules[value.__module__]).get(value.__qualname__) is value else None


def find(name: str) -> Any:
    if (found := listed(name) or _own(name)) is None:
        raise RefusedGlobalError(
            f"it asks for {name!r}, which isn't one of Gradwell's layers. If you trust the file, load it "
            f"inside `with gw.serialization.safe_globals([...])`, with that in the list."
        )
    return found
