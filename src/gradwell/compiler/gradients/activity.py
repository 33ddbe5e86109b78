"""Finds the floats and the arrays that depend on an array which needs a gradient."""

from collections import defaultdict
from collections.abc import Iterable

from gradwell.compiler import ir
from gradwell.compiler.errors import KernelError, describe
from gradwell.compiler.ir import Value

_FLAT = {"floor", "ceil", "trunc", "round", "detach"}


def find_active(body: ir.Block, roots: set[Value]) -> set[Value]:
    rules = {
        each for derived in ir.walk(body) if isinstance(derived, ir.Derived) for each in ir.walk(derived.rule)
    }
    statements = [each for each in ir.walk(body) if each not in rules]
    active = reached_from(roots, statements)
    for statement in statements:
        if problem := _obstacle(statement, active):
            raise KernelError(describe(statement.position, *problem))
    return active


def reached_from(roots: Iterable[Value], statements: Iterable[ir.Statement]) -> set[Value]:
    """The roots, and the floats and arrays that the statements make from them."""
    users = defaultdict(list)
    for statement in statements:
        for to, sources in _flows(statement):
            for source in sources:
                users[source].append(to)
    reached, pending = set(), list(roots)
    while pending:
        if (value := pending.pop()) not in reached:
            reached.add(value)
            pending += users[value]
    return reached


def _flows(statement: ir.Statement) -> list[tuple[Value, tuple[Value, ...]]]:
    """Each float or array that the statement changes, with what it may get a gradient's worth from."""
    flows: list[tuple[Value, tuple[Value, ...]]] = []
    match statement:
        case ir.Compute() if statement.operation not in _FLAT:
            flows = [(statement.result, statement.operands)]
        case ir.Load():
            flows = [(statement.result, (statement.buffer,))]
        case ir.Store() | ir.Accumulate():
            return [(statement.buffer, (statement.value,))]
        case ir.Derived():
            flows = [(result, statement.inputs) for result in statement.results]
        case ir.If(then=then, otherwise=otherwise):
            flows = list(zip(statement.results, zip(then.results, otherwise.results)))
        case ir.For(body=body) | ir.While(body=body):
            sources = list(zip(statement.initial, body.results))
            flows = [*zip(statement.results, sources), *zip(body.parameters[::-1], sources[::-1])]
    return [(to, sources) for to, sources in flows if to.type.is_float]


def _obstacle(statement: ir.Statement, active: set[Value]) -> tuple[str, str] | None:
    match statement:
        case ir.Derived() if not active.isdisjoint(statement.values):
            return (
                "this function has a gradient rule, and reads a value that needs a gradient but isn't "
                "among its numbers.",
                "Load the value in the caller, and pass it as an argument.",
            )
        case ir.Compute(operation="bitcast", operands=(operand,)) if operand in active:
            return "the bits of a float have no gradient.", "Give this function a rule with `gw.gradient_of`."
        case ir.Allocate() | ir.Call() | ir.Invoke():
            return (
                "scratch and out-of-line calls can't be differentiated.",
                "Use variables and plain functions.",
            )
    if any(value.type.is_vector for value in ir.results_of(statement)):
        return "explicit vectors can't be differentiated.", "Use a `gw.parallel` loop."
    return None
