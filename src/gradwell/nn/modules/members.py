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

    Python 3.11 builds an exception before each call of `__getattr__`, and this spares a model that on every
    read. Only a class without subclasses has any, so one can never hide what a mixin defines.
    """

    __slots__ = ("name", "table")

    def __init__(self, table: str, name: str) -> None:
        self.table, self.name = table, name

    def __get__(self, module: Any, cls: Any) -> Any:
        if module is not None and cls.__getattr__ is find_member:
            try:
                return module.__dict__[self.table][self.name]
            except KeyError:
                pass
        raise AttributeError(f"{cls.__name__!r} object has no attribute {self.name!r}")


def add_shortcut(cls: type, table: str, name: str) -> None:
    is_free = name.isidentifier() and not any(name in vars(each) for each in cls.__mro__)
    if is_free and not cls.__subclasses__():
        setattr(cls, name, Shortcut(table, name))


def remove_shortcuts(cls: type) -> None:
    for name, attribute in list(vars(cls).items()):
        if isinstance(attribute, Shortcut):
            delattr(cls, name)


def visible_names(module: Any) -> list[str]:
    """`Module.__dir__`."""
    classes = type(module).__mro__
    names = {name for cls in classes for name, each in vars(cls).items() if not isinstance(each, Shortcut)}
    members = [name for table in TABLES for name in vars(module).get(table, ()) if name.isidentifier()]
    return sorted({*names, *vars(module), *members})
