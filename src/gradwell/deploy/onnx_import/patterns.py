"""Finds the layers that exporters spell out in small operators. `operators/layers.py` runs them.

A pattern is a tuple of an operator and the patterns of its inputs, a float for a constant, a name for any
value, or a list of alternatives. `Named` gives a name to a node too. A layer replaces nodes whose results
nothing else reads, and keeps them, to run in its place where the shapes turn out not to suit it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gradwell.deploy.onnx_import.nodes import Node
from gradwell.deploy.onnx_import.values import Value, plain_number

Found = dict[str, Any]  # what each name stands for: a value's name or a node
Match = tuple[Found, tuple[Node, ...]]

_COMMUTATIVE = ("Add", "Mul")
_ROUNDING = 2e-7  # of a constant in float32


class Named(NamedTuple):
    name: str
    pattern: Any


class Layer(NamedTuple):
    operator: str
    pattern: Any
    inputs: tuple[str, ...]  # those that the match lacks are left out
    keywords: Callable[[Found], dict[str, Any]] = lambda found: {}


def _reduced(operator: str, name: str, x: Any) -> Any:
    return Named(name, [(operator, x), (operator, x, f"{name}_axes")])


def _over_root_mean_square(x: Any) -> Any:
    root = ("Sqrt", ("Add", _reduced("ReduceMean", "second", [("Pow", x, 2.0), ("Mul", x, x)]), "epsilon"))
    return [("Div", x, root), ("Mul", x, [("Reciprocal", root), ("Div", 1.0, root)])]


def _reductions(found: Found) -> dict[str, Any]:
    return {"reductions": [found[name].keywords for name in ("first", "second") if name in found]}


def _gelu(curve: Any) -> Any:
    gate = ("Add", curve, 1.0)
    return [
        ("Mul", ("Mul", "x", gate), 0.5),
        ("Mul", ("Mul", "x", 0.5), gate),
        ("Mul", ("Mul", gate, 0.5), "x"),
    ]


_NORMALIZED = _over_root_mean_square(("Sub", "x", _reduced("ReduceMean", "first", "x")))
_NORM_INPUTS = ("x", "epsilon", "weight", "bias", "first_axes", "second_axes")
_CUBE = [("Pow", "x", 3.0), ("Mul", "x", ("Mul", "x", "x"))]
_ERF = ("Erf", [("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))])
_TANH = ("Tanh", ("Mul", math.sqrt(2 / math.pi), ("Add", "x", ("Mul", 0.044715, _CUBE))))
_SHIFTED = ("Sub", "x", _reduced("ReduceMax", "first", "x"))
_LOG_SOFTMAX = ("Sub", _SHIFTED, ("Log", _reduced("ReduceSum", "second", ("Exp", _SHIFTED))))
_PRODUCT = [("MatMul", ("Mul", "q", "q_factor"), ("Mul", "k", "k_factor")), ("MatMul", "q", "k")]
_SCORES = [("Div", _PRODUCT, "divisor"), ("Mul", _PRODUCT, "factor"), _PRODUCT]
_WEIGHTS = Named("softmax", ("Softmax", [("Add", _SCORES, "mask"), _SCORES]))
_SEES_NOTHING = ("Equal", Named("peak", ("ReduceMax", "mask", -1.0)), -math.inf)
_GUARDED = [
    Named("nan", ("Where", ("IsNaN", _WEIGHTS), 0.0, _WEIGHTS)),  # as PyTorch writes it
    ("Where", _SEES_NOTHING, 0.0, _WEIGHTS),  # as ONNX's own `Attention` is defined
]


def _attention(found: Found) -> dict[str, Any]:
    zeroes = "nan" if "nan" in found else "masked" if "peak" in found else "nothing"
    keeps = "peak" not in found or found["peak"].keywords["keepdims"]
    return {"axis": found["softmax"].keywords["axis"] if keeps else None, "zeroes": zeroes}


_LAYERS = (
    Layer(
        "attention",
        ("MatMul", [_WEIGHTS, _GUARDED], "v"),
        ("q", "k", "v", "mask", "divisor", "factor", "q_factor", "k_factor"),
        _attention,
    ),
    Layer(
        "norm",
        [("Add", ("Mul", _NORMALIZED, "weight"), "bias"), ("Mul", _NORMALIZED, "weight"), _NORMALIZED],
        _NORM_INPUTS,
        _reductions,
    ),
    Layer(
        "norm",
        [("Mul", _over_root_mean_square("x"), "weight"), _over_root_mean_square("x")],
        _NORM_INPUTS,
        _reductions,
    ),
    Layer("gelu", _gelu(_ERF), ("x",), lambda found: {"approximate": "none"}),
    Layer("gelu", _gelu(_TANH), ("x",), lambda found: {"approximate": "tanh"}),
    Layer("log_softmax", _LOG_SOFTMAX, ("x", "first_axes", "second_axes"), _reductions),
    Layer("linear", ("Add", ("MatMul", "x", "weight"), "bias"), ("x", "weight", "bias")),
)


def recognize_layers(
    nodes: Sequence[Node], constants: Mapping[str, Value], outputs: Sequence[str]
) -> list[Node]:
    """The nodes, with a layer in the place of the last of its own. Its others are then dead."""
    makers = {name: node for node in nodes for name in node.outputs}
    readers: dict[str, set[int]] = defaultdict(set)
    for node in nodes:
        for name in node.reads:
            readers[name].add(id(node))
    order, absorbed = {id(node): at for at, node in enumerate(nodes)}, set[int]()

    def matches(pattern: Any, name: str, found: Found, used: tuple[Node, ...]) -> Iterator[Match]:
        node, constant = makers.get(name), constants.get(name)
        if isinstance(pattern, str):
            if found.get(pattern, name) == name:
                yield found | {pattern: name}, used
        elif isinstance(pattern, float):
            number = plain_number(constant, 1)
            if number is not None and math.isclose(number, pattern, rel_tol=_ROUNDING):
                yield found, used
        elif isinstance(pattern, list):
            for each in pattern:
                yield from matches(each, name, found, used)
        elif isinstance(pattern, Named):
            if found.get(pattern.name, node) is node:
                yield from matches(pattern.pattern, name, found | {pattern.name: node}, used)
        elif node and node.operator == pattern[0] and len(node.inputs) == len(pattern) - 1:
            for inputs in (node.inputs, node.inputs[::-1])[: 1 + (node.operator in _COMMUTATIVE)]:
                partial = [(found, (*used, node))]
                for inner, each in zip(pattern[1:], inputs):
                    partial = [match for so_far in partial for match in matches(inner, each, *so_far)]
                yield from partial

    def replaced(last: Node) -> Node:
        for layer in _LAYERS:
            for found, used in matches(layer.pattern, last.outputs[0], {}, ()):
                members = {id(each): each for each in used}
                inputs = tuple(found.get(name, "") for name in layer.inputs)
                inner = [each.outputs[0] for each in members.values() if each is not last]
                if all(readers[each] <= members.keys() and each not in (*outputs, *inputs) for each in inner):
                    absorbed.update(members)
                    spelled = tuple(sorted(members.values(), key=lambda each: order[id(each)]))
                    literals = {name for each in spelled for name in each.inputs} - {*inputs, *inner}
                    all_inputs = (*inputs, *sorted(literals))
                    return Node(
                        layer.operator, last.label, all_inputs, last.outputs, layer.keywords(found), spelled
                    )
        return last

    return [node if id(node) in absorbed else replaced(node) for node in reversed(nodes)][::-1]
