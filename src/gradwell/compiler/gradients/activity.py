"""Finds the floats and the arrays that depend on an array which needs a gradient."""

from gradwell.compiler import ir
from gradwell.compiler.errors import KernelError, describe
from gradwell.compiler.ir import Value

_FLAT = {"floor", "ceil", "trunc", "round", "detach"}


def find_active(body: ir.Block, roots: set[Value]) -> set[Value]:
    rules = {
        each for derived in ir.walk(body) if isinstance(derived, ir.Derived) for each in ir.walk(derived.rule)
    }
    statements, active = [each for each in ir.walk(body) if each not in rules], set(roots)
    flows = [flow for statement in statements for flow in _flows(statement)]
    while found := {to for to, sources in flows if to not in active and not active.isdisjoint(sources)}:
        active |= found
    for statement in statements:
        if problem := _obstacle(statement, active):
            raise KernelError(describe(statement.position, *problem))
    return active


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
