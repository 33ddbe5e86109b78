"""Decides what each parallel loop runs on, so that only "serial", "threads" and "lanes" loops remain.

A loop whose iterations fold their results together, into a variable or into shared elements, is the business
of `sharing.py` and `chunks.py`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.affine import Integers
from gradwell.compiler.passes.chunks import run_in_chunks
from gradwell.compiler.passes.sharing import find_sharing

# Iterations of a one-axis parallel loop in one task: whole vectors on every target, and several of them.
_CHUNK = 64
_LANES_GAIN = 8  # roughly, on the cycles of an iteration
_ASSUMED_TRIPS = 32  # for an inner loop whose length isn't known before the outer one starts


def schedule(function: ir.Function) -> ir.Function:
    def scheduled(each: ir.Function, *free: str) -> ir.Function:
        integers = cache(lambda: Integers(each.body))
        return replace(each, body=_schedule_block(each.body, frozenset(free), integers))

    # A subroutine may be invoked from a task, so its loops can't have the threads.
    subroutines = tuple(scheduled(each, "lanes") for each in function.subroutines)
    return replace(scheduled(function, "threads", "lanes"), subroutines=subroutines)


def _schedule_block(block: ir.Block, free: frozenset[str], integers: Callable[[], Integers]) -> ir.Block:
    """`free` holds what no enclosing loop has taken yet: "threads", "lanes", both or neither."""
    statements: list[ir.Statement] = []
    for statement in block.statements:
        match statement:
            case ir.If():
                then, otherwise = (_schedule_block(side, free, integers) for side in ir.blocks_of(statement))
                statements.append(replace(statement, then=then, otherwise=otherwise))
            case ir.For() if statement.schedule != "serial":
                statements += _schedule_loop(statement, free, integers)
            case ir.For() | ir.While():
                statements.append(replace(statement, body=_schedule_block(statement.body, free, integers)))
            case _:
                statements.append(statement)
    return replace(block, statements=tuple(statements))


def _schedule_loop(
    loop: ir.For, free: frozenset[str], integers: Callable[[], Integers]
) -> list[ir.Statement]:
    taken, sharing = free & {loop.schedule}, None
    if loop.schedule == "parallel":
        sharing = find_sharing(loop, integers()) if "threads" in free else None
        taken = free - (set() if sharing else {"threads"})
        taken -= {"lanes"} if any(map(_needs_whole_vectors, ir.walk(loop.body))) else set()
    if any(isinstance(each, ir.Print) for each in ir.walk(loop.body)):
        taken = frozenset()
    body = _schedule_block(loop.body, frozenset() if "lanes" in taken else free - taken, integers)
    one_thread = replace(loop, body=body, schedule="lanes" if "lanes" in taken else "serial", cost=None)
    if "threads" not in taken:
        return [one_thread]
    builder, unit = Builder(loop.position), _CHUNK if "lanes" in taken else 1
    with builder.inside(OpenBlock()) as block:
        cost = loop.cost or _estimate_cycles(builder, body, set(ir.free_values(body)))
        cost = builder.compute("mul", cost, builder.constant(max(unit // _LANES_GAIN, 1)))
        if sharing and (loop.initial or sharing.bands or sharing.copied):
            run_in_chunks(builder, one_thread, sharing, cost, unit)
        elif "lanes" in taken:
            _split_into_chunks(builder, one_thread, cost)
        else:
            builder.add(replace(one_thread, schedule="threads", cost=cost))
    return block.statements


def _needs_whole_vectors(statement: ir.Statement) -> bool:
    is_lanes_loop = isinstance(statement, ir.For) and statement.schedule == "lanes"
    return (
        is_lanes_loop
        or isinstance(statement, ir.Invoke)
        or (isinstance(statement, ir.Allocate) and not statement.per_lane)
        or any(value.type.is_vector for value in ir.results_of(statement))
    )


def _split_into_chunks(builder: Builder, loop: ir.For, cost: Value) -> None:
    compute = builder.compute
    zero, one, size = map(builder.constant, (0, 1, _CHUNK))

    def run_chunk(chunk: Value) -> tuple[()]:
        start = compute("mul", chunk, size)
        stop = compute("min", compute("add", start, size), loop.stop)
        builder.add(replace(loop, start=start, stop=stop))
        return ()

    last = compute("sub", compute("max", loop.stop, zero), one)
    chunks = compute("add", compute("floordiv", last, size), one)
    builder.loop((zero, chunks, one), (), run_chunk, schedule="threads", cost=cost)


def _estimate_cycles(builder: Builder, block: ir.Block, available: set[Value]) -> Value:
    total: Value = builder.constant(len(block.statements))
    for statement in block.statements:
        trips: Value = builder.constant(1 if isinstance(statement, ir.If) else _ASSUMED_TRIPS)
        if isinstance(statement, ir.For):
            one = builder.constant(1)
            if statement.stop in available or isinstance(statement.stop, ir.Constant):
                trips = builder.compute("max", statement.stop, one)
            if statement.schedule == "lanes":
                steps = builder.compute("floordiv", trips, builder.constant(_LANES_GAIN))
                trips = builder.compute("add", steps, one)
        for inner in ir.blocks_of(statement):
            inner_cycles = builder.compute("mul", trips, _estimate_cycles(builder, inner, available))
            total = builder.compute("add", total, inner_cycles)
    return total
