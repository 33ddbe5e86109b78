"""Building a module without drawing its weights."""

from __future__ import annotations

from typing import Any

from gradwell.nn.utils.parametrize import AnyModule


def skip_init(module_cls: type[AnyModule], *args: Any, **kwargs: Any) -> AnyModule:
    """The module, with uninitialised tensors. Its constructor must take `device`."""
    device = kwargs.pop("device", "cpu")
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)
