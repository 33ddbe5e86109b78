"""Decides what each parallel loop runs on, so that only "serial", "threads" and "lanes" loops remain.

A loop whose iterations fold their results together, into a variable or into shared elements, stays on one
thread: the order of its sums is then the same on every run.
"""

from dataclasses import replace

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock
from gradwell.compiler.ir import Value

# Iterations of a one-axis parallel loop in one task: whole vectors on every target, and several of them.
_CHUNK = 64
_ASSUMED_TRIPS = 32  # for an inner loop whose length isn't known before the outer one starts


def schedule(function: ir.Function) -> ir.Function:
    # A subroutine may be invoked from a task, so its loops can't have the threads.
    subroutines = [
        replace(s, body=_schedule_block(s.body, frozenset({"lanes"}))) for s in function.subroutines
    ]
    body = _schedule_block(function.body, frozenset({"threads", "lanes"}))
    return replace(function, body=body, subroutines=tuple(subroutines))


def _schedule_block(block: ir.Block, free: frozenset[str]) -> ir.Block:
    """`free` holds what no enclosing loop has taken yet: "threads", "lanes", both or neither."""
    statements: list[ir.Statement] = []
    for statement in block.statements:
        match statement:
            case ir.If(then=then, otherwise=otherwise):
                then, otherwise = _schedule_block(then, free), _schedule_block(otherwise, free)
                statements.append(replace(statement, then=then, otherwise=otherwise))
            case ir.For() if statement.schedule != "serial":
                statements += _schedule_loop(statement, free)
            case ir.For() | ir.While():
                statements.append(replace(statement, body=_schedule_block(statement.body, free)))
            case _:
                statements.append(statement)
    return replace(block, statements=tuple(statements))


def _schedule_loop(loop: ir.For, free: frozenset[str]) -> list[ir.Statement]:
    taken = free & {loop.schedule}
    if loop.schedule == "parallel":
        taken = free - ({"threads"} if _folds_results(loop) else set())
        taken -= {"lanes"} if any(map(_needs_whole_vectors, ir.walk(loop.body))) else set()
    if any(isinstance(each, ir.Print) for each in ir.walk(loop.body)):
        taken = frozenset()
    loop = replace(loop, body=_schedule_block(loop.body, frozenset() if "lanes" in taken else free - taken))
    if "threads" not in taken:
        return [replace(loop, schedule="lanes" if taken else "serial", cost=None)]
    builder = Builder(loop.position)
    with builder.inside(OpenBlock()) as block:
        cost = loop.cost or _estimate_cycles(builder, loop.body, set(ir.free_values(loop.body)))
        if "lanes" in taken:
            _split_into_chunks(builder, loop, cost)
        else:
            builder.add(replace(loop, schedule="threads", cost=cost))
    return block.statements


def _needs_whole_vectors(statement: ir.Statement) -> bool:
    is_lanes_loop = isinstance(statement, ir.For) and statement.schedule == "lanes"
    return (
        is_lanes_loop
        or isinstance(statement, ir.Allocate | ir.Invoke)
        or any(value.type.is_vector for value in ir.results_of(statement))
    )


def _folds_results(loop: ir.For) -> bool:
    if any(isinstance(statement, ir.Invoke) for statement in ir.walk(loop.body)):
        return True  # for all that can be seen from here
    accumulations = [statement for statement in ir.walk(loop.body) if isinstance(statement, ir.Accumulate)]
    # Two accumulations into one buffer can meet even if each is distinct: `a[i, j]` and `a[j, i]`.
    places = {(each.buffer, each.offset) for each in accumulations}
    buffers = {each.buffer for each in accumulations}
    known_apart = len(places) == len(buffers) and buffers <= set(ir.free_values(loop.body))
    return bool(loop.initial) or not known_apart or not all(each.distinct for each in accumulations)


def _split_into_chunks(builder: Builder, loop: ir.For, cost: Value) -> None:
    compute, zero, one, size = (
        builder.compute,
        builder.constant(0),
        builder.constant(1),
        builder.constant(_CHUNK),
    )

    def run_chunk(chunk: Value) -> tuple[()]:
        start = compute("mul", chunk, size)
        stop = compute("min", compute("add", start, size), loop.stop)
        builder.add(replace(loop, schedule="lanes", start=start, stop=stop))
        return ()

    last = compute("sub", compute("max", loop.stop, zero), one)
    chunks = compute("add", compute("floordiv", last, size), one)
    cost = compute("mul", cost, builder.constant(_CHUNK // 8))
    builder.loop((zero, chunks, one), (), run_chunk, schedule="threads", cost=cost)


def _estimate_cycles(builder: Builder, block: ir.Block, available: set[Value]) -> Value:
    total: Value = builder.constant(len(block.statements))
    for statement in block.statements:
        trips: Value = builder.constant(1 if isinstance(statement, ir.If) else _ASSUMED_TRIPS)
        if isinstance(statement, ir.For) and (
            statement.stop in available or isinstance(statement.stop, ir.Constant)
        ):
            trips = builder.compute("max", statement.stop, builder.constant(1))
        for inner in ir.blocks_of(statement):
            inner_cycles = builder.compute("mul", trips, _estimate_cycles(builder, inner, available))
            total = builder.compute("add", total, inner_cycles)
    return total
