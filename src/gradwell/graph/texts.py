"""Text that shows values which a graph has only when it runs, for `gw.print` and errors' messages."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.graph import ir
from gradwell.graph.errors import Place, refusal, users_place
from gradwell.graph.nests import leaves, map_leaves
from gradwell.graph.symbols import Number, substitute

_HOLE = object()
_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Field(NamedTuple):
    """One pair of braces in an f-string."""

    value: Any
    conversion: int
    spec: str

    def __str__(self) -> str:
        convert = _CONVERSIONS.get(self.conversion)
        return format(convert(self.value) if convert else self.value, self.spec)


class Text(tuple[str | Field, ...]):
    """An f-string that hasn't been put together."""


def text(*parts: str | tuple[Any, int, str]) -> Text:
    """The fields that the graph has no part in are formatted at once."""
    fields = [each if isinstance(each, str) else Field(*each) for each in parts]
    return Text(each if varying(each) else str(each) for each in fields)


def _is_plain(value: Any) -> bool:
    return not isinstance(value, tuple | list | dict) and not dataclasses.is_dataclass(type(value))


def _varies(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | Number)


def varying(nest: Any) -> list[Any]:
    return [leaf for leaf in leaves(nest, _is_plain) if _varies(leaf)]


def map_values(change: Callable[[Any], Any], nest: Any) -> Any:
    return map_leaves(change, nest, _is_plain)


def _joined(value: Any) -> Any:
    return "".join(map(str, value)) if isinstance(value, Text) else value


def call_when_run(function: Callable[..., Any], arguments: tuple[Any, ...], name: str) -> None:
    """Have the graph call a function, with the values that the arguments then hold."""
    template = map_values(lambda leaf: _HOLE if _varies(leaf) else leaf, arguments)

    def call(*found: Any) -> Any:
        remaining = iter(found)
        filled = map_values(lambda leaf: next(remaining) if leaf is _HOLE else leaf, template)
        return function(*map(_joined, filled))

    call.__name__ = name
    modes.capture.add(ir.Host(call, tuple(map(modes.capture.operand, varying(arguments))), users_place()))


def preview(argument: Any) -> Any:
    """An argument as far as it is known at capture, with the sizes and floats of this call."""

    def known(leaf: Any) -> Any:
        return substitute(leaf, modes.capture.assumptions.values)

    def show(part: Any) -> str:
        part = map_values(known, part)
        return repr(part.value) if varying(part) else str(part)

    return "".join(map(show, argument)) if isinstance(argument, Text) else argument


def require_true_text(value: Any, place: Place | None = None) -> None:
    """A traced tensor's `repr` has no values. That is of use at capture, and mustn't outlast it."""
    if isinstance(value, str) and "(<in a graph>, size=" in value:
        raise refusal(
            "this text was made of a tensor while the graph was captured, when it had no values.",
            "Return the tensor, or give it to gw.print as an argument or in an f-string written in the call.",
            place,
        )
