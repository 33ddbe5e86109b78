"""What Python's builtins, `stack` and `cat` become in rewritten code. On plain values they are unchanged."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from gradwell.core.shapes import Symbolic
from gradwell.core.tensor import Tensor
from gradwell.graph import control, symbols
from gradwell.graph.rewriting.sequences import Counted, GrownList, counted, is_symbolic, length
from gradwell.ops import joining

FORMS: dict[int, Callable[..., Any]] = {}  # by the identity of the original


def _form(original: Callable[..., Any], applies: Callable[[Any], bool], form: Callable[..., Any]) -> None:
    """Use `form` in place of `original` when some argument is one that it applies to."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        special = any(map(applies, (*arguments, *keywords.values())))
        return (form if special else original)(*arguments, **keywords)

    FORMS[id(original)] = call


def _is_number(value: Any) -> bool:
    return isinstance(value, Symbolic)


def _has_number(value: Any) -> bool:
    return any(map(_is_number, value)) if isinstance(value, list | tuple) else _is_number(value)


def _is_grown(value: Any) -> bool:
    return isinstance(value, GrownList)


def _range(*arguments: Any) -> range | Counted:
    numbers = [control.as_number(each) for each in arguments]
    range(*(each.__class__(1) if _is_number(each) else each for each in numbers))  # for Python's own errors
    if not _has_number(numbers):
        return range(*numbers)
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    if _is_number(step):
        control.require(step != 0, lambda: ValueError("range() arg 3 must not be zero"))
    count = stop - start if type(step) is int and step == 1 else -((start - stop) // step)
    return Counted(symbols.maximum(count, 0), lambda position: start + position * step)


def _enumerate(iterable: Any, start: Any = 0) -> Counted:
    items = counted(iterable)
    return Counted(items.length, lambda position: (start + position, items.item(position)))


def _zip(*iterables: Any, strict: bool = False) -> Counted:
    columns = [counted(each) for each in iterables]
    for each in columns[1:] if strict else ():
        control.require(
            each.length == columns[0].length, lambda: ValueError("zip() arguments differ in length")
        )
    count = functools.reduce(symbols.minimum, (each.length for each in columns))
    return Counted(count, lambda position: tuple(each.item(position) for each in columns))


def _reversed(sequence: Any) -> Counted:
    items = counted(sequence)
    count = items.length
    return Counted(count, lambda position: items.item(count - 1 - position))


def _extreme(original: Callable[..., Any], pairwise: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def form(*arguments: Any, **keywords: Any) -> Any:
        values = arguments[0] if len(arguments) == 1 else arguments
        if "key" in keywords or not all(isinstance(each, int | float) for each in values):
            return original(*arguments, **keywords)
        return functools.reduce(pairwise, values)

    return form


def _list(sequence: Any) -> Counted:
    if isinstance(sequence, Counted) and not isinstance(sequence, GrownList):
        return sequence
    return GrownList(sequence if isinstance(sequence, Tensor) else sequence.stacked())


def _type(*arguments: Any, **keywords: Any) -> Any:
    if len(arguments) == 3:  # a new class belongs to the module that called `type`
        module = sys._getframe(1).f_globals.get("__name__")
        arguments = (*arguments[:2], {"__module__": module, **arguments[2]})
    symbolic = len(arguments) == 1 and _is_number(arguments[0])
    return arguments[0].__class__ if symbolic else type(*arguments, **keywords)


def _join(name: str, tensors: GrownList, dim: int = 0, *, axis: int | None = None) -> Tensor:
    return tensors.joined(name, dim if axis is None else axis)


FORMS[id(type)] = _type
_form(len, is_symbolic, length)
_form(range, lambda value: isinstance(value, Tensor | Symbolic), _range)
_form(enumerate, is_symbolic, _enumerate)
_form(zip, is_symbolic, _zip)
_form(reversed, is_symbolic, _reversed)
_form(list, is_symbolic, _list)
_form(sum, _is_grown, lambda items, start=0: start + items.stacked().sum(0))
_form(min, _has_number, _extreme(min, symbols.minimum))
_form(max, _has_number, _extreme(max, symbols.maximum))
_form(abs, _is_number, lambda number: symbols.maximum(number, -number))
_form(float, _is_number, symbols.to_float)
_form(int, _is_number, symbols.to_int)
_form(bool, control.is_dynamic, control.truth)
_form(joining.stack, _is_grown, functools.partial(_join, "stack"))
for _cat in (joining.cat, joining.concat, joining.concatenate):
    _form(_cat, _is_grown, functools.partial(_join, "cat"))
