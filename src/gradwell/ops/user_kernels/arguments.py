"""Sorts a call of a user's kernel into its operands, which are tensors and numbers, and all the rest.

The operands are those among the arguments, in order, and then the implicit ones: tensors that the kernel
reads from outside. A trial run of the front end finds which those are, and which sizes it needs.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gradwell.compiler.errors import KernelError
from gradwell.compiler.frontend import Extras, translate
from gradwell.compiler.frontend.draws import NeedsTicket
from gradwell.compiler.frontend.values import Array, Parameter, Survey, map_leaves, rebuild
from gradwell.compiler.reach import Found, Reach
from gradwell.compiler.small import Small
from gradwell.compiler.source import KERNEL_BODIES
from gradwell.compiler.types import SCALAR_TYPES, boolean, float32, int64
from gradwell.core.shapes import as_float, as_int
from gradwell.core.tensor import Tensor
from gradwell.ops.interchange import from_numpy
from gradwell.runtime.targets import current_target

_REMEMBERED_CALLS = 128
_NUMBER_TYPES = {bool: boolean, int: int64, float: float32}


class _Operand:
    """Marks an operand's place among the arguments."""


@dataclass(frozen=True)
class _Call:
    """The arguments less their operands, and what they and the function can reach."""

    positional: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    names: tuple[str, ...]
    reach: Reach

    def filled(self, operands: Sequence[Any], outside: Sequence[Any]) -> tuple[Any, ...]:
        remaining = iter(operands)
        positional, keywords = map_leaves(
            lambda leaf: next(remaining) if leaf is _Operand else leaf, (self.positional, self.keywords)
        )
        return (*positional, Extras(keywords, tuple(outside))) if keywords or any(outside) else positional


@dataclass
class _Needs:
    """What trial runs have found, for the calls of one digest and one kind of arguments."""

    latest: _Call  # code is made from this one, since an earlier one's objects may have changed
    outside: tuple[int, ...] = ()  # places in `reach.found`
    small_axes: dict[int, int] = field(default_factory=dict)  # by argument, counting on into `reach.found`
    variants: dict[Any, Variant] = field(default_factory=dict)

    def sizes(self, operands: Sequence[Any]) -> dict[int, tuple[int, ...]]:
        found, count = self.latest.reach.found, len(self.latest.names)
        return {
            at: tuple(map(as_int, (operands[at] if at < count else found[at - count].array).shape[-axes:]))
            for at, axes in self.small_axes.items()
        }


@dataclass(frozen=True)
class Variant:
    """What a call has besides its operands. The digest stands for all of it, globals included."""

    digest: str
    function: FunctionType = field(compare=False)
    names: tuple[str, ...] = field(compare=False)  # of the operands, for messages
    # For each operand, the sizes of its last axes that the code needs at compile time.
    fixed_sizes: tuple[tuple[int, ...], ...]
    outside: tuple[int, ...]  # which of the arrays that it can reach are operands
    needs: _Needs = field(compare=False, repr=False)

    def arguments(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        """The function's arguments, with these for the operands. `Extras` follow, if there are any."""
        call = self.needs.latest
        implicit = dict(zip(self.outside, operands[len(call.names) :]))
        return call.filled(operands, [*map(implicit.get, range(len(call.reach.found)))])

    def implicit_operands(self) -> list[Found]:
        """Where the operands that follow the arguments' were found, in the latest call."""
        return [self.needs.latest.reach.found[at] for at in self.outside]


class Binder:
    def __init__(self, function: FunctionType) -> None:
        self._function, self._signature = function, inspect.signature(function, follow_wrapped=False)
        kinds = [each.kind for each in self._signature.parameters.values()]
        is_plain = all(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        self._plain_count = len(kinds) if is_plain else None
        self._calls: dict[tuple[Any, ...], tuple[_Call, _Needs]] = {}
        self._needs: WeakValueDictionary[tuple[Any, ...], _Needs] = WeakValueDictionary()
        KERNEL_BODIES.add(function)

    def bind(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Variant, list[Any]]:
        if keywords or len(arguments) != self._plain_count:
            bound = self._signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments, keywords = bound.args, bound.kwargs
        operands: list[Any] = []
        key = tuple([_take(value, operands) for value in (*arguments, *keywords.values())])
        known = self._calls.get(key)
        if known is None or not known[0].reach.refresh():
            known = self._examine(key, arguments, keywords, operands)
        call, needs = known
        needs.latest = call
        variant = needs.variants.get(_details(needs, operands))
        if variant is None:
            # An attribute that was missing isn't watched, and may be there by now.
            _, needs = self._examine(key, arguments, keywords, operands)
            variant = self._survey(needs, operands)
        for at in variant.outside:
            _take(needs.latest.reach.found[at].array, operands)
        return variant, operands

    def _examine(
        self, key: Any, arguments: Sequence[Any], keywords: dict[str, Any], operands: list[Any]
    ) -> tuple[_Call, _Needs]:
        code, names = self._function.__code__, list[str]()
        labels = itertools.chain(code.co_varnames[: code.co_argcount], itertools.repeat("*args"))
        positional = tuple(_template(value, label, names) for value, label in zip(arguments, labels))
        named = tuple((name, _template(value, name, names)) for name, value in keywords.items())
        call = _Call(positional, named, tuple(names), Reach(self._function, positional, named))
        needs = self._needs.setdefault((call.reach.digest, kinds_of(operands)), _Needs(call))
        needs.latest = call
        if len(self._calls) >= _REMEMBERED_CALLS:
            self._calls.clear()
        self._calls[key] = call, needs
        return call, needs

    def _survey(self, needs: _Needs, operands: list[Any]) -> Variant:
        call, count = needs.latest, len(operands)
        everything = [*operands, *(each.array for each in call.reach.found)]
        survey = Survey(everything, dict(needs.small_axes))
        is_sound = _try_out(self._function, call, survey, False)
        if is_sound and call.reach.has_rules:
            _try_out(self._function, call, survey, True)
        # A kernel that can't be compiled may still be interpreted, and then it could read anything.
        read = survey.read_outside if is_sound else range(count, len(everything))
        outside = tuple(
            sorted({*needs.outside, *(at - count for at in read if _parameter(everything[at], at))})
        )
        needs.small_axes = survey.small_axes
        sizes, places = needs.sizes(operands), [*range(count), *(count + at for at in outside)]
        names = (*call.names, *(f"`{call.reach.found[at].name}`" for at in outside))
        fixed_sizes = tuple(sizes.get(at, ()) for at in places)
        variant = Variant(call.reach.digest, self._function, names, fixed_sizes, outside, needs)
        if is_sound:
            needs.outside = outside
            needs.variants[_details(needs, operands)] = variant
        return variant


def kinds_of(operands: Sequence[Any]) -> tuple[Any, ...]:
    """What decides the kernel's IR: a dtype and a number of dimensions, or the class of a number."""
    return tuple(
        [(x._layout.dtype, x._layout.ndim) if isinstance(x, Tensor) else x.__class__ for x in operands]
    )


def _details(needs: _Needs, operands: Sequence[Any]) -> tuple[Any, ...]:
    """What else a trial run depends on: the kinds of the implicit operands, and the sizes that it used."""
    if not needs.outside and not needs.small_axes:
        return ()
    arrays = [needs.latest.reach.found[at].array for at in needs.outside]
    return *[(each.dtype, each.ndim) for each in arrays], *needs.sizes(operands).items()


def _try_out(function: FunctionType, call: _Call, survey: Survey, keeps_rules: bool) -> bool:
    """Run the front end for what it tells the survey. An error is left for the real run to raise."""
    given, count = [_parameter(each, at) for at, each in enumerate(survey.operands)], len(call.names)
    signature = map_leaves(
        lambda leaf: _parameter(leaf, -1) if type(leaf) in (int, float) else leaf,
        call.filled(given[:count], given[count:]),
    )
    with suppress(KernelError):
        with suppress(NeedsTicket):
            translate(function, signature, current_target(), True, keeps_rules, survey)
        return True
    return False


def _parameter(operand: Any, position: int) -> Array | Parameter | None:
    if isinstance(operand, int | float):
        return Parameter(_NUMBER_TYPES.get(type(operand), int64), position)
    if isinstance(operand, Tensor):
        element = operand.dtype.element
    elif isinstance(operand, np.ndarray) and operand.dtype.name in SCALAR_TYPES:
        element = SCALAR_TYPES[operand.dtype.name]
    else:
        return None
    sizes = (Parameter(int64, -1),) * operand.ndim
    return Array(Parameter(element.pointer, position), sizes, sizes)


def _take(value: Any, operands: list[Any], takes_numbers: bool = True) -> Any:
    """Add a value's operands to the list, and return a key for the rest of it."""
    kind = type(value)
    if isinstance(value, Tensor):
        operands.append(value)
        return value._layout.dtype, value._layout.ndim
    if kind in _NUMBER_TYPES and takes_numbers:
        operands.append(value)
        return kind
    if isinstance(value, np.ndarray):
        return _take(from_numpy(value), operands)
    if isinstance(value, tuple | list):
        return kind, *[_take(part, operands, isinstance(value, Small)) for part in value]
    if not isinstance(value, int | float | np.number | np.bool_):
        return id(value)  # the remembered call keeps it alive
    if not takes_numbers:
        return kind, repr(value)
    if isinstance(value, np.generic):
        return _take(value.item(), operands)
    operands.append(as_int(value) if isinstance(value, int) else as_float(value))  # a subclass, like IntEnum
    return type(operands[-1])


def _template(value: Any, name: str, names: list[str], takes_numbers: bool = True) -> Any:
    """The value with a mark for each operand that `_take` finds in it, whose name is added to the list."""
    if isinstance(value, tuple | list):
        steps = [f".{each}" for each in getattr(value, "_fields", ())] or [
            f"[{at}]" for at in range(len(value))
        ]
        parts = [
            _template(part, name + step, names, isinstance(value, Small)) for part, step in zip(value, steps)
        ]
        return rebuild(value, parts)
    if isinstance(value, Tensor | np.ndarray) or (
        takes_numbers and isinstance(value, int | float | np.number | np.bool_)
    ):
        names.append(f"`{name}`")
        return _Operand
    return value
