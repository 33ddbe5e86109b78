"""Makes `torch`, `torchvision` and their submodules mean Gradwell's, for `gradwell run`."""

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
from gradwell.core.namespaces import attribute_finder, coverage_of

_FOLLOWED_VERSION = "2.13.0"
_FOLLOWED_VISION_VERSION = "0.28.0"  # the release that goes with it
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
    """Finds and loads `alias.X` as the very module `home.X`."""

    def __init__(self, alias: str, home: str) -> None:
        self.alias, self.home = alias, home

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(f"{self.alias}."):
            return None
        own = self.home + name.removeprefix(self.alias)
        try:
            if own.split(".")[1] not in _LAYERS:
                return ModuleSpec(name, self, loader_state=importlib.import_module(own))  # type: ignore[arg-type]
        except ModuleNotFoundError as error:
            if error.name != own:
                raise
        raise ModuleNotFoundError(f"No module named {name!r} in Gradwell. {coverage_of(name)}", name=name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        assert placeholder.__spec__ is not None
        sys.modules[placeholder.__name__] = placeholder.__spec__.loader_state


def _stand_in(alias: str, home: ModuleType, followed_version: str) -> None:
    """Only the top is a module of its own, since scripts compare its version."""
    module, find = ModuleType(alias, home.__doc__), attribute_finder(alias, vars(home).get("_HOMES"))
    names = {name: each for name, each in vars(home).items() if name[0] != "_" and name not in _LAYERS}
    version = Version(f"{followed_version}+gradwell.{gradwell.__version__}")
    spec = ModuleSpec(alias, None, is_package=True)
    vars(module).update(names, __version__=version, __path__=[], __spec__=spec, __getattr__=find)
    sys.modules[alias] = module
    sys.meta_path.insert(0, _Submodules(alias, home.__name__))


def stand_in_for_torchvision() -> None:
    if "torch" not in sys.modules:
        stand_in_for_torch()
    _stand_in("torchvision", importlib.import_module("gradwell.vision"), _FOLLOWED_VISION_VERSION)


def stand_in_for_torch() -> None:
    _stand_in("torch", gradwell, _FOLLOWED_VERSION)
    for name in ("nn.utils.spectral_norm", "nn.utils.weight_norm"):
        # Importing one of these afresh would put it in the place of the function of its name.
        sys.modules[f"torch.{name}"] = importlib.import_module(f"gradwell.{name}")
    report = sys.excepthook

    def explain(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        """A `__getattr__` on `Tensor` would slow every operation, so the pointer is added here."""
        home = _lacking_module(error)
        if home.partition(".")[0] in ("gradwell", "torch", "torchvision") and coverage_of(home) not in str(
            error
        ):
            error.add_note(coverage_of(home))
        report(kind, error, traceback)

    sys.excepthook = explain


def _lacking_module(error: BaseException) -> str:
    if isinstance(error, AttributeError):
        owner = error.obj
        return owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
    return error.name or "" if isinstance(error, ImportError) else ""
