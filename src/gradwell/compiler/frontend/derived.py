"""Calls of functions that have a gradient rule of their own, in a kernel that is being differentiated."""

from collections.abc import Callable, Sequence
from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.builder import OpenBlock, fresh_like
from gradwell.compiler.errors import Unsupported
from gradwell.compiler.frontend.arithmetic import Arithmetic
from gradwell.compiler.frontend.values import children, is_number, kind_of, leaves, map_leaves
from gradwell.compiler.ir import Value


def _is_real(leaf: Any) -> bool:
    return isinstance(leaf, Value) and leaf.type.is_float


def _with_reals(tree: Any, values: Sequence[Value], other: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    remaining = iter(values)
    return map_leaves(lambda leaf: next(remaining) if _is_real(leaf) else other(leaf), tree)


def call_with_rule(
    numbers: Arithmetic,
    name: str,
    arguments: tuple[Any, ...],
    function: Callable[..., Any],
    rule: Callable[..., Any],
) -> Any:
    """`function(*arguments)`, whose gradient is `rule(*arguments, result, grad)`."""
    builder, inputs = numbers.builder, tuple(filter(_is_real, leaves(arguments)))
    detached, first = [builder.compute("detach", each) for each in inputs], len(builder.statements)
    result = function(*_with_reals(arguments, detached))
    result = map_leaves(lambda leaf: numbers.value(leaf) if inputs and type(leaf) is float else leaf, result)
    values = tuple(filter(_is_real, leaves(result)))
    with builder.inside(OpenBlock(fresh_like(values))) as block:
        grad = _with_reals(result, block.parameters, lambda _: 0)
        found = rule(*arguments, result, grad)
        terms = _matched(numbers, name, arguments, (found,) if len(arguments) == 1 else found)
    derived = ir.Derived(builder.position, fresh_like(values), values, inputs, block.close(terms))
    for each in ir.walk_all([*builder.statements[first:], derived]):
        if isinstance(each, ir.Store | ir.Accumulate):
            raise Unsupported(
                f"`{name}` has a gradient rule, so neither it nor the rule may write into a tensor.",
                "Return the value, and store it in the caller.",
            )
    builder.add(derived)
    return _with_reals(result, derived.results)


def _matched(numbers: Arithmetic, name: str, argument: Any, gradient: Any) -> list[Value]:
    """The gradient of each float in the argument. None stands for zeros."""
    reals, parts, given = list(filter(_is_real, leaves(argument))), children(argument), children(gradient)
    if gradient is None or not reals:
        return [numbers.convert(0, each.type) for each in reals]
    if parts is None and is_number(gradient):
        return [numbers.convert(gradient, argument.type)]
    if parts is None or given is None or len(parts) != len(given):
        raise Unsupported(
            f"the gradient rule of `{name}` gives {kind_of(gradient)} for {kind_of(argument)}.",
            "Return a gradient like each argument, or None for one that has none.",
        )
    return [term for pair in zip(parts, given) for term in _matched(numbers, name, *pair)]
