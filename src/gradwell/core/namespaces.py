"""What a public module does with a name that it doesn't hold yet."""

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

COVERAGE = "The table in Gradwell's docs/coverage.md lists which of PyTorch's names there are."
_VISION_COVERAGE = "Gradwell's docs/vision.md lists which of torchvision's names there are."


def coverage_of(module: str) -> str:
    """Where to look up what a module has."""
    return _VISION_COVERAGE if module.startswith(("gradwell.vision", "torchvision")) else COVERAGE


def attribute_finder(module: str, homes: Mapping[str, str] | None = None) -> Callable[[str], Any]:
    """A module's `__getattr__`. It imports a submodule on first use, which keeps `import gradwell` quick.

    `homes` has the module of each other name that waits until then.
    """

    def find(name: str) -> Any:
        if homes and name in homes:
            return vars(sys.modules[module]).setdefault(
                name, getattr(importlib.import_module(homes[name]), name)
            )
        if name.isidentifier() and not name.startswith("__") and hasattr(sys.modules[module], "__path__"):
            try:
                return importlib.import_module(f"{module}.{name}")
            except ModuleNotFoundError as error:
                if error.name != f"{module}.{name}":
                    raise
        raise AttributeError(f"module {module!r} has no attribute {name!r}. {coverage_of(module)}", name=name)

    return find


def forget_modules(names: dict[str, Any], package: str) -> None:
    """Drop the submodules that `from package import *` brought, which would hide public ones."""
    for name, each in list(names.items()):
        if each is sys.modules.get(f"{package}.{name}", names):
            del names[name]


def name_modules_after_classes(package: str, **classes: type) -> None:
    """PyTorch has a module for each class, which programs import from. Here each name finds its file."""
    for name, kind in classes.items():
        module = sys.modules[f"{package}.{name}"] = sys.modules[kind.__module__]
        setattr(sys.modules[package], name, module)
