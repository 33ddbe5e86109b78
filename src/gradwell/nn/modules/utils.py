"""What programs import from this path of PyTorch's, to write layers of their own."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from gradwell.core.shapes import Dims, Ints
from gradwell.nn.modules.layer import per_dimension


def _ntuple(n: int, name: str = "parse") -> Callable[[Dims], Ints]:
    return partial(per_dimension, count=n)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Take a prefix, such as the "module." of `DataParallel`, off the keys that have it, in place."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    metadata = getattr(state_dict, "_metadata", {})
    for path in [path for path in metadata if f"{path}.".startswith(prefix)]:
        metadata[path[len(prefix) :]] = metadata.pop(path)
