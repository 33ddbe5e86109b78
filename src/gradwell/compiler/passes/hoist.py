"""Moves work that is the same in every iteration out of its loop.

Computations are total, so one may run although its loop, or its branch of the loop, never does. A load may
not, so it leaves only a loop that writes and checks nothing, and runs only if the loop will. Nothing leaves a
"threads" loop, whose body becomes a function of its own.

This runs before `vectorize`, so that the vector steps and the tail share one copy of such work, and again
after it, for the scalars that it has spread over the lanes.
"""

from dataclasses import replace

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock, fresh_like

_SLOW = {"floordiv", "mod", "div", "sqrt"}
_READ_ONLY = (ir.Compute, ir.Load, ir.Prefetch, ir.If, ir.For, ir.While)


def hoist(function: ir.Function) -> ir.Function:
    # The loops of an interruptible kernel run Python's signal handlers, which may write to its buffers.
    return replace(function, body=_hoist_within(function.body, loads=not function.interruptible))


def _hoist_within(block: ir.Block, loads: bool) -> ir.Block:
    statements: list[ir.Statement] = []
    for statement in block.statements:
        match statement:
            case ir.If(then=then, otherwise=otherwise):
                statement = replace(
                    statement, then=_hoist_within(then, loads), otherwise=_hoist_within(otherwise, loads)
                )
            case ir.For(schedule="threads"):
                statement = replace(statement, body=_hoist_within(statement.body, loads))
            case ir.For() | ir.While():
                invariant, statement = _split(statement, _hoist_within(statement.body, loads), loads)
                statements += invariant
        statements.append(statement)
    return ir.Block(block.parameters, tuple(statements), block.results)


def _split(loop: ir.For | ir.While, body: ir.Block, loads: bool) -> tuple[list[ir.Statement], ir.Statement]:
    """The statements that can leave this body of the loop, and the loop without them."""
    changing = set(body.parameters)
    only_reads = loads and all(isinstance(each, _READ_ONLY) for each in ir.walk(body))
    invariant: list[ir.Statement] = []
    kept: list[ir.Statement] = []
    for statement in body.statements:
        if _is_invariant(statement, changing, with_loads=False):
            invariant.append(statement)
        elif (
            only_reads
            and isinstance(statement, ir.Load | ir.If)
            and _is_invariant(statement, changing, with_loads=True)
        ):
            invariant += _if_it_runs(loop, statement)
        else:
            kept.append(_speculate(statement, changing, invariant))
            changing.update(ir.results_of(statement))
    return invariant, replace(loop, body=ir.Block(body.parameters, tuple(kept), body.results))


def _speculate(
    statement: ir.Statement, changing: set[ir.Value], invariant: list[ir.Statement]
) -> ir.Statement:
    """If this is a branch, move its cheap invariant computations to `invariant`, and give what is left."""
    if not isinstance(statement, ir.If):
        return statement
    sides = []
    for side in (statement.then, statement.otherwise):
        kept = []
        for each in side.statements:
            if (
                isinstance(each, ir.Compute)
                and each.operation not in _SLOW
                and changing.isdisjoint(each.operands)
            ):
                invariant.append(each)
            else:
                kept.append(_speculate(each, changing, invariant))
                changing.update(ir.results_of(each))
        sides.append(ir.Block((), tuple(kept), side.results))
    return ir.If(statement.position, statement.results, statement.condition, *sides)


def _if_it_runs(loop: ir.For | ir.While, statement: ir.Load | ir.If) -> list[ir.Statement]:
    """The statement under a branch, with zeros for its results if the loop has no iteration."""
    builder, results = Builder(statement.position), ir.results_of(statement)
    inner = fresh_like(results)
    renamed = (
        replace(statement, result=inner[0])
        if isinstance(statement, ir.Load)
        else replace(statement, results=inner)
    )
    unused = ir.Block((), (), tuple(builder.constant(0, result.type) for result in results))
    with builder.inside(OpenBlock()) as block:
        runs = (
            builder.in_range(loop.start, loop.stop, loop.step)
            if isinstance(loop, ir.For)
            else loop.initial[0]
        )
        builder.add(ir.If(statement.position, results, runs, ir.Block((), (renamed,), inner), unused))
    return block.statements


def _is_invariant(statement: ir.Statement, changing: set[ir.Value], with_loads: bool) -> bool:
    if isinstance(statement, ir.Compute) or (with_loads and isinstance(statement, ir.Load)):
        return changing.isdisjoint(ir.operands_of(statement))
    return (
        isinstance(statement, ir.If)
        and statement.condition not in changing
        and all(
            changing.isdisjoint(side.results)
            and all(_is_invariant(s, changing, with_loads) for s in side.statements)
            for side in (statement.then, statement.otherwise)
        )
    )
