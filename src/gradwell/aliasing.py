"""Makes `torch` and its submodules mean Gradwell's, for `gradwell run`."""

from __future__ import annotations

import importlib
import operator
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType, TracebackType
from typing import Any

import gradwell
from gradwell.core.namespaces import COVERAGE, attribute_finder

_FOLLOWED_VERSION = "2.13.0"
# PyTorch has other things under some of these names.
_LAYERS = {"aliasing", "cli", "core", "graph", "kernels", "ops", "runtime"}


def _release(version: str | tuple[Any, ...]) -> list[int]:
    """The leading numbers, without zeros at their end."""
    text = version if isinstance(version, str) else ".".join(map(str, version))
    numbers = [int(each) for each in re.split(r"[^\d.]", text)[0].split(".") if each]
    while numbers and not numbers[-1]:
        numbers.pop()
    return numbers


def _by_release(compare: Callable[[Any, Any], bool]) -> Callable[[str, Any], bool]:
    def run(version: str, other: Any) -> bool:
        return compare(_release(version), _release(other if isinstance(other, tuple) else str(other)))

    return run


class Version(str):
    """As PyTorch's does, it compares with strings and tuples by its numbers, so that 2.13 is after 2.9."""

    __lt__, __le__, __gt__, __ge__ = map(_by_release, (operator.lt, operator.le, operator.gt, operator.ge))


class _Submodules:
    """Finds and loads `torch.X` as the very module `gradwell.X`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("torch."):
            return None
        own = "gradwell" + name.removeprefix("torch")
        try:
            if own.split(".")[1] not in _LAYERS:
                return ModuleSpec(name, self, loader_state=importlib.import_module(own))  # type: ignore[arg-type]
        except ModuleNotFoundError as error:
            if error.name != own:
                raise
        raise ModuleNotFoundError(f"No module named {name!r} in Gradwell. {COVERAGE}", name=name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        sys.modules[placeholder.__name__] = placeholder.__spec__.loader_state


def stand_in_for_torch() -> None:
    """Only `torch` itself is a module of its own, since scripts compare its version."""
    torch, find = ModuleType("torch", gradwell.__doc__), attribute_finder("torch", gradwell._HOMES)
    names = {name: each for name, each in vars(gradwell).items() if name[0] != "_" and name not in _LAYERS}
    version = Version(f"{_FOLLOWED_VERSION}+gradwell.{gradwell.__version__}")
    spec = ModuleSpec("torch", None, is_package=True)
    vars(torch).update(names, __version__=version, __path__=[], __spec__=spec, __getattr__=find)
    sys.modules["torch"] = torch
    sys.meta_path.insert(0, _Submodules())
    for name in ("nn.utils.spectral_norm", "nn.utils.weight_norm"):
        # Importing one of these afresh would put it in the place of the function of its name.
        sys.modules[f"torch.{name}"] = importlib.import_module(f"gradwell.{name}")
    report = sys.excepthook

    def explain(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        """A `__getattr__` on `Tensor` would slow every operation, so the pointer is added here."""
        if _is_about_gradwell(error) and COVERAGE not in str(error):
            error.add_note(COVERAGE)
        report(kind, error, traceback)

    sys.excepthook = explain


def _is_about_gradwell(error: BaseException) -> bool:
    if isinstance(error, AttributeError):
        owner = error.obj
        home = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
    else:
        home = error.name or "" if isinstance(error, ImportError) else ""
    return home.partition(".")[0] in ("gradwell", "torch")
