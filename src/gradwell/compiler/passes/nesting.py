"""Which statements can run after which."""

from collections.abc import Iterable

from gradwell.compiler import ir

Loop = ir.For | ir.While


def is_serial(loop: Loop) -> bool:
    return isinstance(loop, ir.While) or loop.schedule == "serial"


class Nesting:
    def __init__(self, block: ir.Block) -> None:
        self.loops: dict[ir.Statement, tuple[Loop, ...]] = {}  # around each statement, outermost first
        self._visit(block, ())
        self._order = {statement: at for at, statement in enumerate(self.loops)}

    def _visit(self, block: ir.Block, around: tuple[Loop, ...]) -> None:
        for statement in block.statements:
            self.loops[statement] = around
            for inner in ir.blocks_of(statement):
                self._visit(inner, (*around, statement) if isinstance(statement, Loop) else around)

    def may_follow(self, later: ir.Statement, earlier: Iterable[ir.Statement], depth: int = 0) -> bool:
        """Whether it can see one of the others, within one run of its loop at this depth, if it is not 0.

        Iterations of a parallel loop never see each other: that would be a race.
        """
        loops = self.loops[later]
        for each in earlier:
            shared = [a for a, b in zip(loops, self.loops[each]) if a is b]
            is_within = len(shared) >= depth
            repeats = any(map(is_serial, shared[max(depth - 1, 0) :]))
            if is_within and (repeats or self._order[each] < self._order[later]):
                return True
        return False
