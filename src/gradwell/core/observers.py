"""Lets a tool see operations and the calls of chosen methods, at no cost while no tool is open.

Nothing tests a flag. A method is swapped for a wrapped one, and put back when its last observer closes.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, Self

from gradwell.core.dispatch import Call
from gradwell.core.modes import modes

Method = Callable[..., Any]

_lock = threading.RLock()
_plain: dict[tuple[type, str], Method] = {}
_wrappers: dict[tuple[type, str], list[tuple[Observer, Method]]] = {}


class Observer:
    """It sees its own thread unless told otherwise, and nothing of a capture, where tensors have no data."""

    def __init__(self, every_thread: bool = False) -> None:
        self._home = None if every_thread else _here()
        self._interceptors: list[Callable[[Call], Any]] = []
        self._is_open = True

    def is_looking(self) -> bool:
        return self._is_open and not modes.capture and (self._home is None or self._home == _here())

    def wrap(self, owner: type, name: str, wrapper: Method) -> None:
        """Calls of a method become `wrapper(method, *args, **kwargs)`, where `args` starts with `self`."""
        with _lock:
            _plain.setdefault((owner, name), vars(owner)[name])
            _wrappers.setdefault((owner, name), []).append((self, wrapper))
            _install(owner, name)

    def intercept(self, interceptor: Callable[[Call], Any]) -> None:
        """As `intercepting`, but last of all: it sees the calls that `vmap` and autocast really make."""

        def while_open(call: Call) -> Any:
            return interceptor(call) if self.is_looking() else call.run()

        self._interceptors.append(while_open)
        modes.interceptors = (while_open, *modes.interceptors)

    def close(self) -> None:
        """Observers may close in any order."""
        self._is_open = False
        modes.interceptors = tuple(each for each in modes.interceptors if each not in self._interceptors)
        with _lock:
            for key, pairs in list(_wrappers.items()):
                pairs[:] = [pair for pair in pairs if pair[0] is not self]
                _install(*key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _here() -> tuple[int, int]:
    """A forked worker inherits both the observers and the thread's number."""
    return os.getpid(), threading.get_ident()


def _install(owner: type, name: str) -> None:
    method = _plain[owner, name]
    for observer, wrapper in _wrappers[owner, name]:
        method = _wrapped(method, observer, wrapper)
    setattr(owner, name, method)
    if not _wrappers[owner, name]:
        del _plain[owner, name], _wrappers[owner, name]


def _wrapped(method: Method, observer: Observer, wrapper: Method) -> Method:
    @functools.wraps(method)
    def observed(*args: Any, **kwargs: Any) -> Any:
        return wrapper(method, *args, **kwargs) if observer.is_looking() else method(*args, **kwargs)

    return observed
