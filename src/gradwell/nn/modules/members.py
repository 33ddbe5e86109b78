"""How `module.weight` finds what is kept in `module._parameters["weight"]`.

The three tables are the only place where members are kept, so code may write to them directly. A name can
also be derived: computed from members at each read, like a normalised weight.
"""

from __future__ import annotations

from typing import Any, Protocol

TABLES = ("_parameters", "_buffers", "_modules")
DERIVED = "_derived"  # a fourth table, of rules, which only a module that has some carries


class Derivation(Protocol):
    def read(self, module: Any) -> Any: ...
    def write(self, module: Any, value: Any) -> None: ...


def derivation_of(module: Any, name: str) -> Derivation | None:
    return module.__dict__.get(DERIVED, {}).get(name)


def derive(module: Any, name: str, rule: Derivation) -> None:
    """Put a rule in the place of any member of this name."""
    module._free_name(name, None)
    module.__dict__.setdefault(DERIVED, {})[name] = rule


def underive(module: Any, name: str, *sources: str) -> None:
    """Remove a rule, and the members that only it needed."""
    del module.__dict__[DERIVED][name]
    for source in sources:
        delattr(module, source)


def find_member(module: Any, name: str) -> Any:
    """`Module.__getattr__`."""
    attributes = module.__dict__
    for table in TABLES:
        if name in attributes.get(table, ()):
            return attributes[table][name]
    if name in attributes.get(DERIVED, ()):
        return attributes[DERIVED][name].read(module)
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
    members = [
        name for table in (*TABLES, DERIVED) for name in vars(module).get(table, ()) if name.isidentifier()
    ]
    return sorted({*names, *vars(module), *members})
