"""Gives every primitive float16 and bfloat16: it runs in float32, between two conversions.

The primitive's own shape rule checks the call and says which results are narrow. Autograd records the three
steps, so a derivative computes in float32 too, from the float32 copies that its node keeps.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from gradwell.core.dispatch import apply
from gradwell.core.dtypes import DType, default_dtype_listeners, float32
from gradwell.core.emulation import EMULATORS
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.plans import infer_call
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor

# As in PyTorch, these take a narrow input with float32 weights and statistics.
_MIXING = frozenset({"batch_norm", "group_norm", "layer_norm"})

_cached_inference = lru_cache(1024)(infer_call)
default_dtype_listeners.append(_cached_inference.cache_clear)


def widened(value: Any) -> Any:
    """A tensor, a layout or a dtype with float32 in place of a narrow float. Anything else stays."""
    if isinstance(value, DType):
        return float32 if value.is_half else value
    if not isinstance(value, Tensor | Layout) or not value.dtype.is_half:
        return value
    return value.to(float32) if isinstance(value, Tensor) else value.retyped(float32)


def _inferred(
    primitive: Primitive, operands: Sequence[Any], parameters: tuple[Any, ...], into: tuple[Tensor, ...]
) -> Any:
    if modes.capture:
        return modes.capture.infer(primitive, operands, parameters, into)
    kinds: Any = [x._layout if isinstance(x, Tensor) else None if x is None else type(x) for x in operands]
    return _cached_inference(primitive, tuple(kinds), parameters, tuple(each._layout for each in into))


def _run_widened(
    primitive: Primitive, operands: Sequence[Any], parameters: tuple[Any, ...], into: tuple[Tensor, ...]
) -> Any:
    is_mixed = primitive.name in _MIXING and any(getattr(x, "dtype", None) is float32 for x in operands[1:])
    inferred: Any = None if is_mixed else _inferred(primitive, operands, parameters, into)
    copies = {id(each): each for each in (*operands, *into)}
    copies = {key: widened(each) for key, each in copies.items()}
    targets = tuple(copies[id(each)] for each in into)
    results = apply(primitive, [copies[id(x)] for x in operands], tuple(map(widened, parameters)), targets)
    if into:
        for target, wide in zip(into, targets):
            if wide is not target:
                target.copy_(wide)
        return into[0] if len(into) == 1 else into
    if is_mixed:
        return (results[0].to(operands[0].dtype), *results[1:])
    if not isinstance(results, tuple):
        return results.to(inferred.dtype)
    return tuple(None if each is None else each.to(layout.dtype) for each, layout in zip(results, inferred))


EMULATORS["half"] = _run_widened
