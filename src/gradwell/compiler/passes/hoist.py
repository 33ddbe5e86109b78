"""Moves work that is the same in every iteration out of its loop.

Computations are total, so one may run although its loop never does. A load may not, so it leaves only a loop
that writes and checks nothing, and runs only if the loop will. Nothing leaves a branch, unless the whole
branch goes, and nothing leaves a "threads" loop, whose body becomes a function of its own.

This runs before `vectorize`, so that the vector steps and the tail share one copy of such work, and again
after it, for the scalars that it has spread over the lanes.
"""

from dataclasses import replace

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock

_READ_ONLY = (ir.Compute, ir.Load, ir.Prefetch, ir.If, ir.For, ir.While)


def hoist(function: ir.Function) -> ir.Function:
    return replace(function, body=_hoist_within(function.body))


def _hoist_within(block: ir.Block) -> ir.Block:
    statements: list[ir.Statement] = []
    for statement in block.statements:
        match statement:
            case ir.If(then=then, otherwise=otherwise):
                statement = replace(statement, then=_hoist_within(then), otherwise=_hoist_within(otherwise))
            case ir.For(schedule="threads"):
                statement = replace(statement, body=_hoist_within(statement.body))
            case ir.For() | ir.While():
                invariant, statement = _split(statement, _hoist_within(statement.body))
                statements += invariant
        statements.append(statement)
    return ir.Block(block.parameters, tuple(statements), block.results)


def _split(loop: ir.For | ir.While, body: ir.Block) -> tuple[list[ir.Statement], ir.Statement]:
    """The statements that can leave this body of the loop, and the loop without them."""
    changing = set(body.parameters)
    invariant: list[ir.Statement] = []
    kept: list[ir.Statement] = []
    for statement in body.statements:
        if _is_invariant(statement, changing):
            invariant.append(statement)
        elif (
            isinstance(statement, ir.Load)
            and changing.isdisjoint(ir.operands_of(statement))
            and all(isinstance(each, _READ_ONLY) for each in ir.walk(body))
        ):
            invariant += _load_if_it_runs(statement, loop)
        else:
            kept.append(statement)
            changing.update(ir.results_of(statement))
    return invariant, replace(loop, body=ir.Block(body.parameters, tuple(kept), body.results))


def _load_if_it_runs(load: ir.Load, loop: ir.For | ir.While) -> list[ir.Statement]:
    builder, value = Builder(load.position), ir.Value(load.result.type)
    with builder.inside(OpenBlock()) as block:
        runs = (
            builder.in_range(loop.start, loop.stop, loop.step)
            if isinstance(loop, ir.For)
            else loop.initial[0]
        )
        loaded = ir.Block((), (replace(load, result=value),), (value,))
        unused = ir.Block((), (), (builder.constant(0, value.type),))
        builder.add(ir.If(load.position, (load.result,), runs, loaded, unused))
    return block.statements


def _is_invariant(statement: ir.Statement, changing: set[ir.Value]) -> bool:
    if isinstance(statement, ir.Compute):
        return changing.isdisjoint(statement.operands)
    return (
        isinstance(statement, ir.If)
        and statement.condition not in changing
        and all(
            changing.isdisjoint(side.results) and all(_is_invariant(s, changing) for s in side.statements)
            for side in (statement.then, statement.otherwise)
        )
    )
