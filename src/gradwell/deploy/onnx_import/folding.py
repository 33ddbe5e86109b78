"""Working out the nodes that depend only on constants and sizes, so that one graph serves all sizes.

Plain numbers go through the ordinary operator, at once. Symbolic ones can be moved about, which the ordinary
operator does to their positions, and take part in integer arithmetic.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from gradwell.core import dtypes
from gradwell.core.modes import modes
from gradwell.deploy.onnx_import.nodes import Node
from gradwell.deploy.onnx_import.registry import OPERATORS
from gradwell.deploy.onnx_import.values import MOST_KNOWN, Derived, Known, Value, as_tensor, is_symbol
from gradwell.graph.symbols import lowest, maximum, minimum, to_int

# The operators that only move elements, with the inputs that hold those.
_MOVES = {"Concat": slice(None), "ScatterND": slice(0, None, 2), "Pad": slice(0, 3, 2)} | dict.fromkeys(
    ("Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
    slice(1),
)


def _negated(truth: Any) -> Any:
    return ~truth if is_symbol(truth) else not truth


def _chosen(condition: Any, a: Any, b: Any) -> Any:
    if not is_symbol(condition):
        return a if condition else b
    return (condition & a) | (~condition & b) if isinstance(a, bool) else b + (a - b) * condition


def _truncated(a: Any, b: Any) -> Any:
    return maximum(a, 0) // b - maximum(-a, 0) // b


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Neg": operator.neg, "Abs": abs,
    "Floor": operator.pos, "Ceil": operator.pos, "Relu": partial(maximum, 0),
    "Min": lambda *numbers: reduce(minimum, numbers), "Max": lambda *numbers: reduce(maximum, numbers),
    "Equal": operator.eq, "Less": operator.lt, "LessOrEqual": operator.le, "Greater": operator.gt,
    "GreaterOrEqual": operator.ge, "And": operator.and_, "Or": operator.or_, "Xor": operator.xor,
    "Not": _negated, "Where": _chosen, "Div": _truncated, "Mod": operator.mod,
}  # fmt: skip
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_REDUCTIONS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMin": "Min", "ReduceMax": "Max"}
_HOLD_SIZES = (dtypes.boolean, dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64)
_LARGEST_EXACT = 1 << 24  # of the whole numbers in float32
_MOST_REMEMBERED = 4096

# Every layer of a model, and every eager call, asks for the same few results.
_remembered: dict[str | None, list[Value]] = {}


def is_foldable(node: Node, values: Sequence[Value]) -> bool:
    return OPERATORS[node.operator].folds and all(isinstance(each, Known | Derived | None) for each in values)


def fold(node: Node, values: Sequence[Value]) -> Sequence[Value]:
    if not any(isinstance(each, Derived) for each in values):
        is_plain = not any(each and each.is_symbolic for each in values)
        results = _run_now(node, values) if is_plain else _symbolic(node, values)
        if results and (not modes.capture or all(isinstance(each, Known) for each in results)):
            return results
    settled = cache(lambda: _run_now(node, [each and each.settled() for each in values]))
    return [
        Derived(as_tensor(each), partial(lambda at: settled()[at], at))
        for at, each in enumerate(OPERATORS[node.operator](values, node.keywords))
    ]


def _run_now(node: Node, values: Sequence[Value]) -> list[Value]:
    is_small = all(isinstance(each, Known | None) for each in values)
    key = repr((node.operator, node.keywords, values)) if is_small else None
    if (results := _remembered.get(key)) is None:
        with modes.capture.suspended() if modes.capture else nullcontext():
            tensors = map(as_tensor, OPERATORS[node.operator](values, node.keywords))
            results = [Known.of(each) if each.numel() <= MOST_KNOWN else each for each in tensors]
        if key and all(isinstance(each, Known) for each in results):
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            _remembered[key] = results
    return results


def _symbolic(node: Node, values: Sequence[Known]) -> Sequence[Known] | None:
    name, first = node.operator, values[0]
    if name == "Pad" and not any(values[2:3]):
        values = [*values[:2], Known.scalar(0, first.dtype), *values[3:]]
    if name in _MOVES:
        return _moved(node, values) if node.keywords.get("reduction", "none") == "none" else None
    if name == "Cast" and (dtype := node.keywords["to"]) in _HOLD_SIZES and _are_whole(values):
        cast = partial(operator.ne, 0) if dtype is dtypes.boolean else to_int
        return [Known(tuple(map(cast, first.elements)), first.shape, dtype)]
    if name in _REDUCTIONS and len(first.shape) == 1 and not node.keywords.get("noop_with_empty_axes"):
        total = reduce(_ARITHMETIC[_REDUCTIONS[name]], first.elements)
        return [Known((total,), (1,) * node.keywords["keepdims"], first.dtype)]
    if name not in _ARITHMETIC or not _are_whole(values):
        return None
    if name in ("Div", "Mod"):
        least = [min(map(lowest, each.elements), default=1) for each in values]
        if first.dtype.is_floating_point or least[1] < 1 or (least[0] < 0 and node.keywords.get("fmod")):
            return None
    positions = np.broadcast_arrays(*[np.arange(len(each.elements)).reshape(each.shape) for each in values])
    columns = [[_whole(each.elements[at]) for at in picks.flat] for each, picks in zip(values, positions)]
    dtype = dtypes.boolean if name in _COMPARISONS else values[-1].dtype
    return [Known(tuple(map(_ARITHMETIC[name], *columns)), positions[0].shape, dtype)]


def _are_whole(values: Sequence[Known]) -> bool:
    floats = [number for each in values for number in each.elements if type(number) is float]
    return all(number.is_integer() and abs(number) <= _LARGEST_EXACT for number in floats)


def _whole(number: Any) -> Any:
    return int(number) if type(number) is float else number


def _moved(node: Node, values: Sequence[Known]) -> Sequence[Known] | None:
    data = range(len(values))[_MOVES[node.operator]]
    if any(each and each.is_symbolic for at, each in enumerate(values) if at not in data):
        return None
    pool, counter = [number for at in data for number in values[at].elements], itertools.count()
    numbered = [
        Known(tuple(itertools.islice(counter, math.prod(each.shape))), each.shape, dtypes.int64)
        if at in data
        else each
        for at, each in enumerate(values)
    ]
    results = _run_now(node, numbered)
    if not all(isinstance(each, Known) for each in results):
        return None
    return [Known(tuple(pool[at] for at in each.elements), each.shape, values[0].dtype) for each in results]
