"""Random numbers in a kernel, as pure arithmetic on a ticket: a generator's seed, and a number of its own.

A stream is a key, an index and a count, and a draw is `stream_bits` of them, after which the count goes up.
The kernel's stream has a key that comes from the ticket. A parallel loop takes one draw as the key of its
iterations' streams, so no number depends on the order in which they run.

The front end leaves a placeholder for each draw, and `with_streams` then threads the count through the IR.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from gradwell.compiler import ir
from gradwell.compiler.copier import Copier
from gradwell.compiler.errors import KernelError, Unsupported, describe
from gradwell.compiler.ir import Value
from gradwell.compiler.language import Number, type_of
from gradwell.compiler.maths.random import below, fraction, philox, standard_normal
from gradwell.compiler.types import Type, float32, int64, uint64

if TYPE_CHECKING:
    from gradwell.compiler.frontend.expressions import Expressions

EMPTY_RANGE = "randint needs `low` below `high`, but they are {} and {}"


class Ticket(NamedTuple):
    """An array of two int64, as a last argument that the kernel's function doesn't get."""

    array: Any


class NeedsTicket(KernelError):
    """The kernel draws random numbers, and has no `Ticket`."""


def stream_bits(key: Number, index: Number, count: Number) -> Number:
    key, index, count = uint64(key), uint64(index), uint64(count)
    words = philox((index, index >> 32, count, count >> 32), (key, key >> 32))
    return int64(uint64(words[0]) << 32 | uint64(words[1]))


def _enough_for(bits: Number, real: Type) -> Number:
    return uint64(bits) >> 32 if real is float32 else uint64(bits)


def uniform(bits: Number, like: Number) -> Number:
    return fraction(_enough_for(bits, type_of(like)), type_of(like))


def normal(bits: Number, like: Number) -> Number:
    return standard_normal(_enough_for(bits, type_of(like)), type_of(like))


def integer(bits: Number, low: Number, high: Number) -> Number:
    return low + int64(below(uint64(bits), uint64(high - low)))


def _placeholder(evaluator: Expressions) -> Value:
    evaluator.builder.add(ir.Compute(evaluator.builder.position, bits := Value(int64), "draw", ()))
    return bits


def _require_scalar(sizes: Sequence[Any], options: dict[str, Any]) -> None:
    if any(not isinstance(each, tuple | list) or each for each in sizes) or options:
        raise Unsupported(
            "a kernel draws one number at a time, of its own type and from the default generator.",
            "Call `gw.rand()`, `gw.randn()` or `gw.randint(low, high)`.",
        )


def _real(
    function: Callable[..., Any], evaluator: Expressions, *sizes: Any, size: Any = (), **options: Any
) -> Any:
    _require_scalar((*sizes, size), options)
    return evaluator.call(function, _placeholder(evaluator), evaluator.numbers.value(0.0))


def bounds_of(low: Any = None, high: Any = None, size: Any = (), **options: Any) -> tuple[Any, Any]:
    """Those of a call of `gw.randint`, where a single bound is the upper one."""
    if isinstance(high, tuple | list):
        high, size = None, high
    _require_scalar([size], options)
    return (0, low) if high is None else (0 if low is None else low, high)


def _integer(evaluator: Expressions, *arguments: Any, **options: Any) -> Any:
    numbers = evaluator.numbers
    low, high = (numbers.index(each, "a bound") for each in bounds_of(*arguments, **options))
    numbers.check(numbers.operate("lt", low, high), "RuntimeError", EMPTY_RANGE, low, high)
    return evaluator.call(integer, _placeholder(evaluator), low, high)


def _refuse(repair: str, *_: Any, **__: Any) -> None:
    raise Unsupported("a kernel can't draw from Python's `random` module.", f"Use `{repair}`.")


INTRINSICS: dict[Any, Callable[..., Any]] = {
    "gw.rand": partial(_real, uniform),
    "gw.randn": partial(_real, normal),
    "gw.randint": _integer,
    random.random: partial(_refuse, "gw.rand()"),
    random.uniform: partial(_refuse, "a + (b - a) * gw.rand()"),
    random.gauss: partial(_refuse, "mu + sigma * gw.randn()"),
    random.normalvariate: partial(_refuse, "mu + sigma * gw.randn()"),
    random.randint: partial(_refuse, "gw.randint(a, b + 1)"),
    random.randrange: partial(_refuse, "gw.randint(start, stop)"),
}


def _is_draw(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Compute) and statement.operation == "draw"


def _is_parallel(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.For) and statement.schedule != "serial"


def with_streams(function: ir.Function, evaluator: Expressions, ticket: Ticket | None) -> ir.Function:
    first = next(filter(_is_draw, ir.walk(function.body)), None)
    if first is None:
        return function
    if ticket is None:
        raise NeedsTicket(describe(first.position, "only a `gw.kernel` can draw random numbers."))
    return _Streams(evaluator, ticket, function.body).function(function)


class _Streams(Copier):
    def __init__(self, evaluator: Expressions, ticket: Ticket, body: ir.Block) -> None:
        super().__init__(evaluator.builder)
        self._evaluator, self._ticket, self._body = evaluator, ticket, body
        self._stream: tuple[Value, ...] = ()  # the key and the index

    def block(self, block: ir.Block, parameters: Sequence[Value] = ()) -> tuple[Value, ...]:
        if block is self._body:
            seed, number = (self._evaluator.subscript(self._ticket.array, at) for at in (0, 1))
            zero = self.state["count"] = self.builder.constant(0)
            self._stream = self._evaluator.call(stream_bits, seed, zero, number), zero
        return super().block(block, parameters)

    def changes(self, statement: ir.If | ir.For | ir.While) -> Sequence[Hashable]:
        counts = any(_is_draw(each) or _is_parallel(each) for each in ir.walk_all([statement]))
        return ["count"] if counts and not _is_parallel(statement) else []

    def _count(self) -> Value:
        count = self.state["count"]
        self.state["count"] = self.builder.compute("add", count, self.builder.constant(1))
        return count

    def statement(self, statement: ir.Statement) -> Sequence[Value]:
        if _is_draw(statement):
            return [self._evaluator.call(stream_bits, *self._stream, self._count())]
        draws = list(filter(_is_draw, ir.walk_all([statement])))
        if draws and isinstance(statement, ir.Derived):
            problem, repair = "a gradient rule can't draw random numbers.", "Draw them in the caller."
            raise KernelError(describe(draws[0].position, problem, repair))
        if not isinstance(statement, ir.For) or not _is_parallel(statement):
            return super().statement(statement)
        count = self._count()
        key = self._evaluator.call(stream_bits, *self._stream, count) if draws else count
        outer = self._stream, self.state["count"]

        def iteration(index: Value, *carried: Value) -> Sequence[Value]:
            self._stream, self.state["count"] = (key, index), self.builder.constant(0)
            return self.block(statement.body, (index, *carried))

        results = self.loop(statement, iteration)
        self._stream, self.state["count"] = outer
        return results
