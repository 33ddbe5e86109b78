"""`watch`: shows the outputs of chosen modules to a callback."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import Any

from gradwell.core.modes import running_eagerly
from gradwell.core.notices import warn
from gradwell.core.observers import Observer
from gradwell.core.tensor import Tensor
from gradwell.core.trees import leaves_of
from gradwell.debug.captured import require_no_capture
from gradwell.debug.values import describe, peek, type_of
from gradwell.nn.modules.module import Module
from gradwell.nn.modules.observing import ModuleCalls, Path

Callback = Callable[[str, Tensor], Any]
_NAMES_IN_WARNING = 8


def _print_statistics(name: str, tensor: Tensor) -> None:
    values = peek(tensor)
    print(f"{name or '(model)'}: {type_of(tensor) if values is None else describe(values)}")


@contextmanager
def watch(
    pattern: str = "*",
    on_tensor: Callback | None = None,
    *,
    on_gradient: Callback | None = None,
    model: Module | None = None,
) -> Iterator[None]:
    """Inside, on this thread, call `on_tensor(name, tensor)` for each output of each matching module.

    `pattern` has the shell's wildcards. Names are those of `named_modules()` of the outermost module that is
    called, or of `model`. `on_gradient(name, gradient)` gets those outputs' gradients. Without a callback,
    statistics are printed. Captured functions run line by line.

    >>> with gw.debug.watch("0"):
    ...     _ = nn.Sequential(nn.ReLU(), nn.Tanh())(gw.tensor([-1.0, 3.0]))
    0: float32[2] from 0 to 3, mean 1.5
    """
    require_no_capture("watch")
    if not isinstance(pattern, str):
        raise TypeError(
            f"watch takes one pattern for modules' names, such as 'encoder.*', and not a "
            f"{type(pattern).__name__}. A module goes in as model=."
        )
    show = on_tensor or (None if on_gradient else _print_statistics)
    matches: dict[str, bool] = {}

    def follow(name: str, tensor: Tensor, callback: Callback) -> None:
        def hook(gradient: Tensor) -> None:  # what a hook returns would replace the gradient
            callback(name, gradient)

        hooks.enter_context(tensor.register_hook(hook))

    def around(module: Module, path: Path, call: Callable[[], Any]) -> Any:
        output, name = call(), ".".join(path[1:])
        matches[name] = fnmatchcase(name, pattern)
        for each in leaves_of(output) if matches[name] else ():
            if isinstance(each, Tensor) and show:
                show(name, each)
            if isinstance(each, Tensor) and on_gradient and each.requires_grad:
                follow(name, each, on_gradient)
        return output

    with running_eagerly(), Observer() as observer, ExitStack() as hooks:
        calls = ModuleCalls(observer, around)
        if model is not None:
            calls.learn(model)
        yield
    if not any(matches.values()):
        some = [*matches][:_NAMES_IN_WARNING]
        warn(f"watch: no module that was called matches {pattern!r}. The first that ran are {some}.")
