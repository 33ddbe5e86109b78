"""Follows the calls of modules, for tools that report by module."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gradwell.core.observers import Observer
from gradwell.nn.modules.calling import Hookable
from gradwell.nn.modules.module import Module

# A label for the outermost module, from its class, and then the parts of a name in its `named_modules`.
Path = tuple[str, ...]
Around = Callable[[Module, Path, Callable[[], Any]], Any]


class ModuleCalls:
    """`running` has the paths of the modules that are being called, outermost first.

    A module doesn't know its parent. So it is named when an outer one is called, or given to `learn`, and
    keeps that name if it is later called alone. `around(module, path, call)` stands in for each call.
    """

    def __init__(self, observer: Observer, around: Around = lambda module, path, call: call()) -> None:
        self.running: list[Path] = []
        self._around = around
        self._modules: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self._paths: dict[int, Path] = {}  # by id, which counts only while `_modules` has it
        self._outermost: weakref.WeakValueDictionary[str, Module] = weakref.WeakValueDictionary()
        observer.wrap(Hookable, "__call__", self._call)

    @property
    def innermost(self) -> Path:
        return self.running[-1] if self.running else ()

    def learn(self, module: Module) -> Path:
        """Name a module, and all below it. One that no running module holds is named after its class."""
        if id(module) not in self._modules:
            kind = type(module).__name__
            start = (*self.innermost, kind) if self.running else (self._free_label(kind, module),)
            for name, each in module.named_modules():
                if not (self.running and id(each) in self._modules):
                    self._modules[id(each)] = each
                    self._paths[id(each)] = (*start, *name.split(".")) if name else start
        return self._paths[id(module)]

    def _free_label(self, kind: str, module: Module) -> str:
        labels = itertools.chain([kind], (f"{kind}#{count}" for count in itertools.count(2)))
        return next(label for label in labels if self._outermost.setdefault(label, module) is module)

    def _call(self, method: Callable[..., Any], module: Module, /, *args: Any, **kwargs: Any) -> Any:
        self.running.append(path := self.learn(module))
        try:
            return self._around(module, path, lambda: method(module, *args, **kwargs))
        finally:
            self.running.pop()


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """A module is in evaluation mode inside, so that a trial run moves no statistics and draws no dropout."""
    before = [(each, each.training) for each in model.modules()] if isinstance(model, Module) else []
    try:
        if before:
            model.eval()
        yield
    finally:
        for each, was_training in before:
            each.training = was_training
