"""A digest of everything that decides what a kernel compiles to, taken without running the front end.

It covers the source of the kernel and of all it can call, and the values that they can reach through
globals, closures, defaults and attributes.
"""

import dataclasses
import dis
import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import llvmlite
import numpy as np

from gradwell.compiler.debugging import is_debugger
from gradwell.compiler.errors import KernelError
from gradwell.compiler.source import HOST_FUNCTIONS, closure_values, file_source, kernel_body, names_in
from gradwell.compiler.types import Type

_SCALARS: tuple[Any, ...] = (bool, int, float, complex, str, bytes, range, slice, Type)
_COLLECTIONS: tuple[Any, ...] = (list, set, frozenset, type({}.keys()), type({}.values()), type({}.items()))
_MAX_OBJECTS = 1000  # a property can make new objects without end
_OPERATORS = frozenset(
    f"__{side}{name}__"
    for side in ("", "r")
    for name in (
        *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"),
        *("neg", "invert", "abs", "floor", "ceil", "trunc", "round", "lt", "le", "gt", "ge", "eq", "ne"),
        *("bool", "int", "index", "float", "len", "iter", "getitem"),
    )
)


def covers_operators(value: Any) -> bool:
    """Whether a value's digest decides what operators make of it, and not just its attributes."""
    kind = type(value)
    if kind in _SCALARS or value is None or isinstance(value, type) or _is_compilers_own(kind.__module__):
        return True
    special = _OPERATORS - {"__eq__"} if dataclasses.is_dataclass(value) else _OPERATORS
    known = (*_SCALARS, *_COLLECTIONS, tuple, dict, object, FunctionType)
    return all(
        base in known or base.__module__ == "collections" or special.isdisjoint(vars(base))
        for base in kind.__mro__
    ) and (kind.__module__ != "collections" or isinstance(value, dict))


@cache
def compiler_version() -> str:
    """A digest of the compiler's own source and of LLVM's version."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def fingerprint(*values: Any) -> str:
    return Walk().digest_of(*values)


def is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") and not isinstance(value, np.generic)


def contents_of(value: Any) -> Any:
    """What a container of `gw.nn` holds, as a tuple or a dict. Any other value stands for itself."""
    kind = type(value)
    methods = (getattr(kind, name, None) for name in ("__getitem__", "__iter__", "__len__"))
    if not all(str(getattr(each, "__module__", "")).startswith("gradwell.nn.") for each in methods):
        return value
    return dict(value) if hasattr(kind, "keys") else tuple(value)


def as_python(value: Any) -> Any:
    """Python's own number for a NumPy scalar, or for a graph's stand-in, which then keeps that value."""
    if isinstance(value, np.generic):
        return value.item()
    is_stand_in = type(value) is not value.__class__ and isinstance(value, int | float)
    return value.__class__(value) if is_stand_in else value


def _items(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return tuple(mapping.items())


@cache
def _text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@lru_cache(maxsize=4096)
def globals_read(code: CodeType) -> tuple[tuple[str, ...], ...]:
    """Each global with the attributes after it, as ("np", "pi"): `v.sum()` must not bring in `np.sum`."""
    paths: list[list[str]] = []
    path: list[str] = []
    for each in dis.get_instructions(code):
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            paths.append(path := [each.argval])
        elif each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(each.argval)
        elif each.opname != "EXTENDED_ARG":
            path = []
    inner = [path for each in code.co_consts if isinstance(each, CodeType) for path in globals_read(each)]
    # pytest rewrites `assert` to use globals that no source can name.
    return tuple(path for path in dict.fromkeys([*map(tuple, paths), *inner]) if path[0].isidentifier())


def _is_compilers_own(module: str | None) -> bool:
    return f"{module}.".startswith("gradwell.compiler.")


class Walk:
    def __init__(self) -> None:
        self.parts: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each value, so that no id is reused
        self._names: set[str] = set()
        self._objects: list[tuple[Any, set[str]]] = []  # each with the attributes already visited
        self._globals: dict[tuple[int, str], Any] = {}
        self.has_rules = False  # whether any of a user's functions has a gradient rule
        self.interchangeable: set[int] = set()  # ids of objects known only by their class and what was read

    def digest_of(self, *values: Any) -> str:
        for value in values:
            self.visit(value)
        self._visit_attributes()
        return hashlib.sha256(repr([compiler_version(), *self.parts]).encode()).hexdigest()[:32]

    def read(self, get: Callable[..., Any], owner: Any, *rest: Any, name: str = "") -> Any:
        """`get(owner, *rest)`. Every read of something that can change comes through here."""
        return get(owner, *rest)

    def visit(self, value: Any) -> None:
        value = as_python(value)
        if value is None or type(value) in _SCALARS or isinstance(value, np.generic):
            self.parts.append(repr(value))
        elif isinstance(value, tuple):
            self.parts.append((type(value).__name__, getattr(value, "_fields", len(value))))
            for item in value:
                self.visit(item)
            if type(value) is not tuple:
                self.visit((type(value), getattr(value, "__dict__", None)))
        elif id(value) in self._seen:
            self.parts.append(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._visit_first_time(value)

    def _visit_first_time(self, value: Any) -> None:
        self.parts.append("array" if is_array(value) else type(value).__qualname__)
        if is_debugger(value):  # it can reach most of Python
            self.parts.append("debugger")
        elif is_array(value):
            self.interchangeable.add(id(value))
        elif isinstance(value, (*_COLLECTIONS, dict)):
            self.interchangeable.add(id(value))
            self.visit(self.read(_items if isinstance(value, dict) else tuple, value))
        elif isinstance(value, (np.ufunc, type(np.clip))):
            self.parts.append(value.__name__)
        elif type(value) is partial:
            self.visit(tuple(self.read(getattr, value, each) for each in ("func", "args", "keywords")))
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, MethodType):
            self.visit((value.__func__, value.__self__))
        elif isinstance(value, property):
            self.visit(value.fget)
        elif (isinstance(value, ModuleType) and _is_compilers_own(value.__name__)) or (
            isinstance(value, type) and _is_compilers_own(value.__module__)
        ):
            self.parts.append(value.__name__)
        elif isinstance(value, type | ModuleType):
            self.parts.append(value.__name__)
            if isinstance(value, type) and hasattr(value, "_fields"):
                self.visit((value._fields, getattr(value, "_field_defaults", None)))
            self._objects.append((value, set()))
        elif dataclasses.is_dataclass(value) and _is_compilers_own(type(value).__module__):
            self.visit(tuple(vars(value).values()))
        elif callable(value) and hasattr(value, "__qualname__") and not hasattr(value, "__dict__"):
            self.parts.append((getattr(value, "__module__", None), value.__qualname__))
            if isinstance(value, BuiltinFunctionType) and not isinstance(value.__self__, ModuleType):
                self.visit(self.read(getattr, value, "__self__"))
        elif body := kernel_body(value):
            self.visit((body, bool(self.read(dict.get, vars(value), "gradient_rule"))))
        else:
            self.parts += [base.__repr__(value) for base in _SCALARS if isinstance(value, base)]
            if not isinstance(value, _SCALARS):
                self.interchangeable.add(id(value))
            if (contents := contents_of(value)) is not value:
                self.visit(self.read(_items if isinstance(contents, dict) else tuple, value))
            if dataclasses.is_dataclass(value):
                for field in dataclasses.fields(value):
                    self.visit(self.read(getattr, value, field.name, None, name=field.name))
            self._objects.append((value, set()))

    def _visit_function(self, function: FunctionType) -> None:
        code = function.__code__
        self.parts.append((function.__module__, code.co_qualname, code.co_firstlineno, code.co_linetable))
        if function in HOST_FUNCTIONS:
            self.parts.append(function.__name__)  # they share their code
            return
        if code.co_name == "<lambda>":  # several can share a line, and their positions can be missing
            constants = tuple(each for each in code.co_consts if not isinstance(each, CodeType))
            self.visit((code.co_code, code.co_names, constants))
        captured = closure_values(function)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if name in captured:
                self.visit((name, self.read(getattr, cell, "cell_contents", name=name)))
        if _is_compilers_own(function.__module__):
            return
        self.parts.append((code.co_filename, _text_digest(file_source(function))))
        self.read(getattr, function, "__code__")
        rule = self.read(dict.get, vars(function), "gradient_rule")
        self.has_rules |= rule is not None
        self.visit(
            (*(self.read(getattr, function, each) for each in ("__defaults__", "__kwdefaults__")), rule)
        )
        self._names.update(names_in(code))
        for path in globals_read(code):
            self._visit_global(function.__globals__, *path)

    def _visit_global(self, variables: dict[str, Any], name: str, *attributes: str) -> None:
        key = id(variables), name
        if key not in self._globals:
            # A global that isn't there is read too, since one may come to hide a built-in.
            self._globals[key] = self.read(dict.get, variables, name, "no global", name=name)
        value = self._globals[key]
        self.parts.append(name)
        if attributes and type(value) is ModuleType and not _is_compilers_own(value.__name__):
            self._visit_global(vars(value), *attributes)
        else:
            self.visit(value)

    def _visit_attributes(self) -> None:
        """Visit each object's attributes that any visited code names, until that finds nothing new."""
        while pending := [(value, done) for value, done in self._objects if self._names - done]:
            if len(self._objects) > _MAX_OBJECTS:
                raise KernelError(
                    f"This kernel can reach more than {_MAX_OBJECTS:,} Python objects through its globals.\n"
                    "Pass the values that it needs as arguments."
                )
            for value, done in pending:
                names = sorted(self._names - done)
                done.update(names)
                # A module's own dictionary, because asking for a name can import or warn.
                present = vars(value) if isinstance(value, ModuleType) else dir(value)
                is_dynamic = hasattr(type(value), "__getattr__")
                for name in names:
                    if is_dynamic or name in present:
                        self.visit((name, self._attribute(value, name)))

    def _attribute(self, value: Any, name: str) -> tuple[Any, ...]:
        """The attribute in a tuple, or an empty one if it can't be read: the kernel may never ask for it."""
        with suppress(Exception):
            return (self.read(getattr, value, name, name=name),)
        return ()
