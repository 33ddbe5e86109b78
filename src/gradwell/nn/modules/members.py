"""How `module.weight` finds what is kept in `module._parameters["weight"]`.

The three tables are the only place where members are kept, so code may write to them directly.
"""

from __future__ import annotations

from typing import Any

TABLES = ("_parameters", "_buffers", "_modules")


def find_member(module: Any, name: str) -> Any:
    """`Module.__getattr__`."""
    attributes = module.__dict__
    for table in TABLES:
        if name in attributes.get(table, ()):
            return attributes[table][name]
    # Fails as the ordinary lookup did, which for a property is with its own error.
    return object.__getattribute__(module, name)


class Shortcut:
    """A class attribute that reads a name from an instance's table, or else acts as if it weren't there.

    Python 3.11 builds an exception before each call of `__getattr__`, which this spares a model's every step.
    """

    __slots__ = ("holder", "name", "table")

    def __init__(self, holder: type, table: str, name: str) -> None:
        self.holder, self.table, self.name = holder, table, name

    def __get__(self, module: Any, cls: Any) -> Any:
        if module is not None and cls.__getattr__ is find_member:
            try:
                return module.__dict__[self.table][self.name]
            except KeyError:
                pass
        try:
            return getattr(super(self.holder, cls if module is None else module), self.name)
        except AttributeError:
            raise AttributeError(f"{cls.__name__!r} object has no attribute {self.name!r}") from None


def add_shortcut(cls: type, table: str, name: str) -> None:
    if name.isidentifier() and not any(name in vars(each) for each in cls.__mro__):
        setattr(cls, name, Shortcut(cls, table, name))


def visible_names(module: Any) -> list[str]:
    """`Module.__dir__`."""
    classes = type(module).__mro__
    names = {name for cls in classes for name, each in vars(cls).items() if not isinstance(each, Shortcut)}
    members = [name for table in TABLES for name in vars(module).get(table, ()) if name.isidentifier()]
    return sorted({*names, *vars(module), *members})
