"""Control flow on values that are known only when the graph runs. The source rewrite is built on this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gradwell.core import dtypes
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.graph import ir
from gradwell.graph.branches import Variables, trace_branch
from gradwell.graph.errors import Place, note_place, users_place
from gradwell.graph.joins import ABSENT as ABSENT
from gradwell.graph.loops import Iteration, trace_loop
from gradwell.graph.scopes import Scope
from gradwell.graph.symbols import Number, compute, identity, sorts_in
from gradwell.ops.arithmetic import ADD, MUL, SUB

_ARITHMETIC = {ADD: "add", SUB: "sub", MUL: "mul"}


def is_dynamic(value: Any) -> bool:
    return modes.capture is not None and (isinstance(value, Tensor) or "register" in sorts_in(value))


def truth(value: Any) -> Any:
    """`bool(value)`, as a symbolic number if it isn't known yet."""
    if not is_dynamic(value):
        if modes.capture and isinstance(value, Number):
            value = value if isinstance(value, bool) else value != 0
            return modes.capture.assumptions.decide(value, None) if isinstance(value, Number) else value
        return bool(value)
    if not isinstance(value, Tensor):
        return value if isinstance(value, bool) else value != 0
    if value._layout.numel != 1:
        amount = "more than one value" if value._layout.numel else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {amount} is ambiguous")
    flag = value if value.dtype is dtypes.boolean else value.detach() != 0
    return _read(modes.capture.read(flag), bool)


def as_number(value: Any) -> Any:
    """A one-element integer tensor as a symbolic integer. Anything else stays as it is."""
    if not isinstance(value, Tensor):
        return value
    if value._layout.numel != 1 or value.is_floating_point():
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return _integer(modes.capture.read(value.long()))


def _integer(operand: Any) -> Any:
    """Sums and products are followed back, so that `x[t : t + 1]` is seen to have one row."""
    if not isinstance(operand, ir.Ref):
        return operand
    trace = modes.capture
    node, scope = trace.producers.get(operand.buffer, (None, None))
    if node and scope.is_open and node.primitive in _ARITHMETIC:
        refs = [each for each in node.operands if isinstance(each, ir.Ref)]
        if all(each.layout.dtype is dtypes.int64 for each in refs):
            # They are read just before that node, since they may have been overwritten since.
            with trace.before(node, scope):
                return compute(_ARITHMETIC[node.primitive], *map(_integer, node.operands))
    return _read(operand, int)


def _read(source: ir.Ref, kind: type) -> Number:
    trace = modes.capture
    key = source.buffer, identity(source.offset)
    known = trace.registers.get(key)
    if known is None or not known.scope.is_open:
        known = trace.registers[key] = trace.register(kind)
        trace.add(ir.Read(known, source))
    return known


def branch(condition: Any, then: Callable[[], Variables], otherwise: Callable[[], Variables]) -> Variables:
    """The variables that `then` gives if the condition holds, and else those of `otherwise`."""
    condition = _condition(condition)
    if not isinstance(condition, Number):
        return then() if condition else otherwise()
    return trace_branch(condition, (then, otherwise))


def loop(condition: Any, state: Variables, body: Iteration) -> Variables:
    """`while condition: condition, state = body(state)`. The body is traced more than once."""

    def tested(state: Variables) -> tuple[Any, Variables]:
        condition, state = body(state)
        return _condition(condition), state

    condition = _condition(condition)
    return state if condition is False else trace_loop(condition, state, tested)


def _condition(value: Any) -> Any:
    """A branch or a loop can run on a comparison of sizes, which `truth` would have to decide."""
    return value if isinstance(value, Number) and isinstance(value, bool) else truth(value)


def require(condition: Any, error: Callable[..., BaseException], *numbers: Any) -> None:
    """Unless the condition holds when the graph runs, raise `error(*numbers)`."""
    trace, condition = modes.capture, _condition(condition)
    if condition is False and not trace.scope.parent:
        raise error(*numbers)
    if condition is not True:
        if not numbers:  # its message may show variables, which must be read now
            error = partial(error().with_traceback, None)
        else:
            error = partial(_placed, error, users_place())
        trace.add(ir.Check(trace.number(condition), error, tuple(map(trace.number, numbers))))


def _placed(make: Callable[..., BaseException], place: Place | None, *numbers: Any) -> BaseException:
    return note_place(make(*numbers), place)


def rehearse(function: Callable[[], Any]) -> Any:
    """Trace a function, and forget what it did. Only the shapes and dtypes of what it gives can be used."""
    trace = modes.capture
    with trace.inside(Scope(trace.scope)):
        return function()


def cond(
    pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()
) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`. Capturing it needs no source.

    >>> gw.cond(gw.tensor(True), gw.neg, gw.abs, (gw.tensor(2),))
    tensor(-2)
    """
    if not isinstance(operands, tuple | list):
        raise TypeError(f"cond: `operands` must be a tuple, not {type(operands).__name__}.")
    if modes.capture is None:
        return true_fn(*operands) if pred else false_fn(*operands)
    then, otherwise = map(modes.capture.converted, (true_fn, false_fn))
    return branch(
        pred,
        lambda: {"the result": then(*operands)},
        lambda: {"the result": otherwise(*operands)},
    )["the result"]


def while_loop(
    cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]
) -> tuple[Any, ...]:
    """Replace the values by `body_fn(*values)` while `cond_fn(*values)` holds, and give the last ones.

    >>> gw.while_loop(lambda x: x < 100, lambda x: (x * x,), (gw.tensor(2),))
    (tensor(256),)
    """
    if not isinstance(carried_inputs, tuple | list):
        raise TypeError(f"while_loop: `carried_inputs` must be a tuple, not {type(carried_inputs).__name__}.")
    if modes.capture:
        cond_fn, body_fn = map(modes.capture.converted, (cond_fn, body_fn))

    def step(state: Variables) -> tuple[Any, Variables]:
        values = body_fn(*state["carried_inputs"])
        values = tuple(values) if isinstance(values, tuple | list) else (values,)
        if len(values) != len(carried_inputs):
            raise ValueError(
                f"while_loop: the body takes {len(carried_inputs)} values and gives {len(values)}."
            )
        return cond_fn(*values), {"carried_inputs": values}

    condition, state = cond_fn(*carried_inputs), {"carried_inputs": tuple(carried_inputs)}
    if modes.capture:
        return loop(condition, state, step)["carried_inputs"]
    while condition:
        condition, state = step(state)
    return state["carried_inputs"]
