"""What Python's builtins, `stack` and `cat` become in rewritten code. On plain values they are unchanged."""

from __future__ import annotations

import functools
import gc
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from gradwell.core.shapes import Symbolic
from gradwell.core.tensor import Tensor
from gradwell.graph import control, symbols
from gradwell.graph.errors import refusal
from gradwell.graph.rewriting.conditions import claim, negation
from gradwell.graph.rewriting.frames import Frame
from gradwell.graph.rewriting.python_state import PythonState
from gradwell.graph.rewriting.sequences import Counted, GrownList, counted, has_symbolic_length, length
from gradwell.ops import joining
from gradwell.ops.comparison import result_type

FORMS: dict[int, Callable[..., Any]] = {}  # by the identity of the original


def _form(original: Callable[..., Any], applies: Callable[[Any], bool], form: Callable[..., Any]) -> None:
    """Use `form` in place of `original` when some argument is one that it applies to."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        special = any(map(applies, (*arguments, *keywords.values())))
        return (form if special else original)(*arguments, **keywords)

    FORMS[id(original)] = call


def _is_number(value: Any) -> bool:
    return isinstance(value, Symbolic)


def _is_grown(value: Any) -> bool:
    return isinstance(value, GrownList)


def _range(*arguments: Any) -> range | Counted:
    numbers = [control.as_number(each) for each in arguments]
    range(*(each.__class__(1) if _is_number(each) else each for each in numbers))  # for Python's own errors
    if not any(map(_is_number, numbers)):
        return range(*numbers)
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    if _is_number(step):
        control.require(step != 0, lambda: ValueError("range() arg 3 must not be zero"))
    count = stop - start if type(step) is int and step == 1 else -((start - stop) // step)
    return Counted(symbols.maximum(count, 0), lambda position: start + position * step)


def _enumerate(iterable: Any, start: Any = 0) -> Counted:
    items = counted(iterable)
    return Counted(items.length, lambda position: (start + position, items.item(position)), enumerate)


def _zip(*iterables: Any, strict: bool = False) -> Counted:
    columns = [counted(each) for each in iterables]
    for each in columns[1:] if strict else ():
        control.require(
            each.length == columns[0].length, lambda: ValueError("zip() arguments differ in length")
        )
    count = functools.reduce(symbols.minimum, (each.length for each in columns))
    return Counted(count, lambda position: tuple(each.item(position) for each in columns), zip)


def _reversed(sequence: Any) -> Counted | Tensor:
    if isinstance(sequence, Tensor):
        return sequence.flip(0)
    items = counted(sequence)
    count = items.length
    return Counted(count, lambda position: items.item(count - 1 - position), reversed)


def _extreme(original: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def better(best: Any, value: Any) -> Any:
        if not isinstance(best, Tensor) and not isinstance(value, Tensor):
            return symbols.compute(original.__name__, best, value)
        name = f"the result of `{original.__name__}`"
        return control.branch(beats(value, best), lambda: {name: value}, lambda: {name: best})[name]

    def form(*arguments: Any, **keywords: Any) -> Any:
        if "key" in keywords or not arguments or (keywords and len(arguments) > 1):
            return original(*arguments, **keywords)
        values = list(arguments[0] if len(arguments) == 1 else arguments)
        if values and all(isinstance(each, int | float | Tensor) for each in values):
            return functools.reduce(better, values)
        return original(values, **keywords)

    return form


def _search(wanted: bool, items: Any, /) -> Any:
    """`any` looks for a true item and `all` for a false one. Each is computed only if none was found yet."""
    found, remaining, has_more = False, iter(items), True

    def look() -> dict[str, Any]:
        nonlocal has_more
        for item in remaining:
            return {"found": claim(item) if wanted else negation(claim, item)}
        has_more = False
        return {"found": False}

    while has_more and found is not True:
        before = None if found is False else PythonState(_changeable_by(remaining))
        found = control.branch(found, lambda: {"found": True}, look)["found"]
        if before and before.changes():
            raise refusal(
                "these items change Python's variables, and a tensor's value decides how many are made.",
                "Make a list of the items first, or write a `for` loop with a `break`.",
            )
    return found if wanted else negation(claim, found)


def _changeable_by(iterator: Any) -> dict[str, Any]:
    """What a generator shares with other code, or the function that `map` and its like call."""
    if not (frame := getattr(iterator, "gi_frame", None)):
        return {"the iterator": tuple(filter(callable, gc.get_referents(iterator)))}
    shared = {name: frame.f_locals.get(name) for name in frame.f_code.co_freevars}
    return {name: each.cells if isinstance(each, Frame) else each for name, each in shared.items()}


def _list(sequence: Any) -> Counted:
    if isinstance(sequence, Tensor):
        return GrownList(sequence)
    items = counted(sequence)
    return items.copy() if isinstance(items, GrownList) else Counted(items.length, items.item, list)


def _type(*arguments: Any, **keywords: Any) -> Any:
    if len(arguments) == 3:  # a new class belongs to the module that called `type`
        module = sys._getframe(1).f_globals.get("__name__")
        arguments = (*arguments[:2], {"__module__": module, **arguments[2]})
    if len(arguments) == 1 and isinstance(arguments[0], symbols.Number | Counted):
        return arguments[0].stands_for
    return type(*arguments, **keywords)


def _isinstance(value: Any, classes: Any, /) -> bool:
    return issubclass(value.stands_for, classes) if isinstance(value, Counted) else isinstance(value, classes)


def _sum(items: GrownList, /, start: Any = 0) -> Tensor:
    counted(items)
    rows = items.stacked()
    return start + rows.sum(0, dtype=result_type(rows, start))


def _join(name: str, tensors: GrownList, dim: int = 0, *, axis: int | None = None) -> Tensor:
    return tensors.joined(name, dim if axis is None else axis)


FORMS[id(type)], FORMS[id(isinstance)] = _type, _isinstance
FORMS[id(min)], FORMS[id(max)] = _extreme(min, operator.lt), _extreme(max, operator.gt)
FORMS[id(any)], FORMS[id(all)] = functools.partial(_search, True), functools.partial(_search, False)
_form(len, has_symbolic_length, length)
_form(range, lambda value: isinstance(value, Tensor | Symbolic), _range)
_form(enumerate, has_symbolic_length, _enumerate)
_form(zip, has_symbolic_length, _zip)
_form(reversed, has_symbolic_length, _reversed)
_form(list, has_symbolic_length, _list)
_form(sum, _is_grown, _sum)
_form(math.sqrt, _is_number, functools.partial(symbols.compute, "sqrt"))
_form(str, _is_number, lambda number: format(number))
_form(repr, _is_number, lambda number: format(number))
_form(abs, _is_number, lambda number: symbols.maximum(number, -number) + 0)  # adding makes -0.0 into 0.0
_form(float, _is_number, symbols.to_float)
_form(int, _is_number, symbols.to_int)
_form(bool, control.is_dynamic, control.truth)
_form(joining.stack, _is_grown, functools.partial(_join, "stack"))
for _cat in (joining.cat, joining.concat, joining.concatenate):
    _form(_cat, _is_grown, functools.partial(_join, "cat"))
