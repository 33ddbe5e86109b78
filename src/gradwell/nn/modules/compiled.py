"""The module that `gw.compile` and `gw.function` make of another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

_PREFIX = "_orig_mod."


def with_captured_forward(module: Any, capture: Callable[[Any], Any]) -> Any:
    """A module of a subclass, with the very same attributes, whose `forward` is captured.

    So the two have one state dict, one `training` flag and one set of hooks, and a method that calls
    `self(x)` runs the graph.
    """
    original = getattr(type(module), "_orig_mod", module)
    base, forward = type(original), capture(original.forward)
    members = {
        "_orig_mod": original,
        "forward": property(lambda _: forward),
        "__getattr__": _find(base.__getattr__, forward),
        "__new__": lambda _, *args, **kwargs: base(*args, **kwargs),  # as when a Sequential is sliced
        "__reduce_ex__": lambda *_: (with_captured_forward, (original, capture)),
        "load_state_dict": _load_state_dict,
        "__module__": __name__,
    }
    compiled: Any = object.__new__(type(base.__name__, (base,), members))
    object.__setattr__(compiled, "__dict__", original.__dict__)
    return compiled


def compile_in_place(module: Any, options: dict[str, Any]) -> None:
    """The module becomes the compiled one, and a twin with its attributes the original."""
    from gradwell.graph.function import compile  # here, so that `import gradwell` needn't load graphs

    original = getattr(type(module), "_orig_mod", None)
    if original is None:
        original = object.__new__(type(module))
        object.__setattr__(original, "__dict__", module.__dict__)
    object.__setattr__(module, "__class__", type(compile(original, **options)))


def _load_state_dict(module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's compiled modules save their keys with a prefix."""
    if (
        isinstance(state_dict, Mapping)
        and state_dict
        and all(str(key).startswith(_PREFIX) for key in state_dict)
    ):
        state_dict = {key.removeprefix(_PREFIX): value for key, value in state_dict.items()}
    return module._orig_mod.load_state_dict(state_dict, *args, **kwargs)


def _find(find_member: Callable[[Any, str], Any], forward: Any) -> Callable[[Any, str], Any]:
    """The captured function's own attributes come last, so that they hide none of the module's."""

    def find(module: Any, name: str) -> Any:
        try:
            return find_member(module, name)
        except AttributeError:
            if name in ("capture_count", "graph", "save") and hasattr(forward, name):
                return getattr(forward, name)
            raise

    return find
