"""What a `for` statement can run over besides a `range`: tensors, and `zip` and its kin of such things.

Each becomes one serial loop, with a function from its index to the item.
"""

import ast
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from gradwell.compiler.errors import Unsupported
from gradwell.compiler.frontend.expressions import Expressions
from gradwell.compiler.frontend.values import Array, Chosen, Loop, owned

_MOST_UNROLLED = 64  # items of a product: a stencil of 4 by 4 by 4


def _counting(count: Any, item: Callable[[Any], Any]) -> Loop:
    return Loop(((0, count, 1),), item=item)


def _is_run_time(sequences: Sequence[Any]) -> bool:
    return any(isinstance(each, Loop | Array | Chosen) for each in sequences)


def _counted(evaluator: Expressions, sequence: Any) -> tuple[Any, Callable[[Any], Any]]:
    """A sequence's length, and its item at a position."""
    operate = evaluator.numbers.operate
    if isinstance(sequence, range):
        sequence = Loop(((sequence.start, sequence.stop, sequence.step),))
    if not isinstance(sequence, Loop):
        return evaluator.call(len, sequence), partial(evaluator.subscript, sequence)
    if sequence.schedule != "serial":
        raise Unsupported("a parallel loop has no order.", "Loop over it alone, and index the other values.")
    ((start, stop, step),) = sequence.axes
    count = operate("max", operate("neg", operate("floordiv", operate("sub", start, stop), step)), 0)
    return count, sequence.item or (lambda at: operate("add", start, operate("mul", at, step)))


def as_loop(evaluator: Expressions, sequence: Any) -> Any:
    """The loop that runs over a value, or the value itself if its items are to be unrolled."""
    if isinstance(sequence, range):
        return Loop(((sequence.start, sequence.stop, sequence.step),))
    return _counting(*_counted(evaluator, sequence)) if isinstance(sequence, Array | Chosen) else sequence


def _parts(evaluator: Expressions, sequences: Sequence[Any]) -> tuple[Any, ...]:
    """The length of each, and the function that gives its items."""
    if any(isinstance(each, list) for each in sequences):  # the body could change it, unseen
        raise Unsupported("a list can't be part of a loop of run-time length.", "Make it a tuple.")
    return tuple(zip(*[_counted(evaluator, each) for each in sequences]))


def _zip(evaluator: Expressions, *sequences: Any, strict: bool = False) -> Any:
    if not _is_run_time(sequences):
        return owned(list(zip(*map(evaluator.items, sequences), strict=strict)))
    counts, items = _parts(evaluator, sequences)
    for count in counts[1:] if strict else ():
        is_equal = evaluator.numbers.operate("eq", count, counts[0])
        evaluator.numbers.check(is_equal, "ValueError", "zip() arguments differ in length")
    shortest = reduce(partial(evaluator.numbers.operate, "min"), counts)
    return _counting(shortest, lambda at: tuple(item(at) for item in items))


def _enumerate(evaluator: Expressions, sequence: Any, start: Any = 0) -> Any:
    if not _is_run_time([sequence]):
        return [(evaluator.binary(ast.Add, start, at), x) for at, x in enumerate(evaluator.items(sequence))]
    count, item = _counted(evaluator, sequence)
    return _counting(count, lambda at: (evaluator.binary(ast.Add, start, at), item(at)))


def _reversed(evaluator: Expressions, sequence: Any) -> Any:
    if isinstance(sequence, range) and evaluator.numbers.is_strict:  # library kernels count on the unrolling
        return sequence[::-1]
    if not _is_run_time([sequence]):
        return owned(evaluator.items(sequence)[::-1])
    count, item = _counted(evaluator, sequence)
    last = evaluator.binary(ast.Sub, count, 1)
    return _counting(count, lambda at: item(evaluator.binary(ast.Sub, last, at)))


def _product(evaluator: Expressions, *given: Any, repeat: int = 1) -> Any:
    if any(isinstance(each, Array | Chosen) for each in given):  # Python would read them all at once
        raise Unsupported("`product` can't take a tensor inside a kernel.", "Give it `range(len(...))`.")
    sequences: list[Any] = [
        x if isinstance(x, range | Loop) else tuple(evaluator.items(x)) for x in given
    ] * repeat
    if not _is_run_time(sequences) and math.prod(map(len, sequences)) <= _MOST_UNROLLED:
        return owned(list(itertools.product(*sequences)))
    counts, items = _parts(evaluator, sequences)

    def item(at: Any) -> tuple[Any, ...]:
        positions = [at]
        for count in counts[:0:-1]:
            positions[:1] = evaluator.call(divmod, positions[0], count)
        return tuple(each(position) for each, position in zip(items, positions))

    return _counting(reduce(partial(evaluator.binary, ast.Mult), counts), item)


def _ndindex(evaluator: Expressions, *shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(evaluator, *[evaluator.call(range, size) for size in sizes])


INTRINSICS: dict[Any, Callable[..., Any]] = {
    zip: _zip,
    enumerate: _enumerate,
    reversed: _reversed,
    itertools.product: _product,
    np.ndindex: _ndindex,
}
