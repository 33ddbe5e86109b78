"""Refuses the race that is certain whatever the data: every iteration updating one element."""

from collections.abc import Iterator

from gradwell.compiler import ir
from gradwell.compiler.builder import known
from gradwell.compiler.errors import KernelError, describe

_PURE = {*ir.SAME_TYPE_OPERATIONS, *ir.COMPARISONS, "select", "cast"}


def refuse_certain_race(loop: ir.For) -> None:
    if known(loop.stop) in (0, 1):
        return
    everything = list(ir.walk(loop.body))
    written = {each.buffer for each in everything if isinstance(each, ir.Store | ir.Accumulate)}
    makers = {result: each for each in everything for result in ir.results_of(each)}
    for write in _common_writes(loop.body, ir.defined_in(loop.body), written):
        if _reads_its_element(write, makers):
            problem = "a race: every iteration of the parallel loop reads this element and then writes it."
            repair = (
                "Add into it with `+=` or `-=` without reading it, fold into a variable and store that "
                "after the loop, or loop with `range`."
            )
            raise KernelError(describe(write.position, problem, repair))


def _common_writes(
    block: ir.Block, varying: set[ir.Value], written: set[ir.Value]
) -> Iterator[ir.Store | ir.Accumulate]:
    """The writes that all iterations make to the same elements. `varying` loses what they all share."""
    for each in block.statements:
        match each:
            case ir.Store() | ir.Accumulate() if varying.isdisjoint((each.buffer, each.offset)):
                yield each
            case ir.For() if varying.isdisjoint((each.start, each.stop, each.step)):
                varying.discard(each.body.parameters[0])
                yield from _common_writes(each.body, varying, written)
            case ir.Compute() if each.operation not in _PURE:
                pass
            case ir.Load() if each.buffer in written:
                pass
            case ir.Compute() | ir.Locate() | ir.Load() if varying.isdisjoint(ir.operands_of(each)):
                varying.discard(each.result)


def _reads_its_element(write: ir.Store | ir.Accumulate, makers: dict[ir.Value, ir.Statement]) -> bool:
    waiting, unseen = [write.value], dict(makers)
    while waiting:
        if maker := unseen.pop(waiting.pop(), None):
            if isinstance(maker, ir.Load) and (maker.buffer, maker.offset) == (write.buffer, write.offset):
                return True
            waiting += ir.operands_of(maker)
            waiting += [result for block in ir.blocks_of(maker) for result in block.results]
    return False
