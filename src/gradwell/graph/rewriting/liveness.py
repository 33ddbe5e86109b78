"""Which variables may still be read, at each statement. Only those are joined or carried.

A mistake here can't give a wrong answer: a variable that is left out loses its value, and reading it raises.
"""

import ast
from typing import NamedTuple

from gradwell.graph.rewriting.scopes import Names, bound, read


class _Targets(NamedTuple):
    """What is live where each way of leaving a block ends up."""

    on_break: Names = frozenset()
    on_continue: Names = frozenset()
    on_return: Names = frozenset()
    on_error: Names = frozenset()


class Liveness:
    def __init__(self, body: list[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Names] = {}  # for a jump, where it lands
        self.at_head: dict[ast.stmt, Names] = {}  # of a loop, before each iteration
        self.at_end: dict[ast.stmt, Names] = {}  # of a loop that has run out, before its `else`
        self._block(body, frozenset(), _Targets())

    def _block(self, body: list[ast.stmt], live: Names, targets: _Targets) -> Names:
        landings = {
            ast.Break: targets.on_break,
            ast.Continue: targets.on_continue,
            ast.Return: targets.on_return,
        }
        for statement in reversed(body):
            self.after[statement] = landings.get(type(statement), live) | targets.on_error
            live = self._statement(statement, self.after[statement], targets)
        return live

    def _statement(self, node: ast.stmt, live: Names, targets: _Targets) -> Names:
        match node:
            case ast.If():
                live = self._block(node.body, live, targets) | self._block(node.orelse, live, targets)
                return _through(live, node.test)
            case ast.For() | ast.While():
                return self._loop(node, live, targets)
            case ast.Try() | ast.TryStar():
                return self._try(node, live, targets)
            case ast.With():
                return _through(self._block(node.body, live, targets), *node.items)
            case ast.Match():
                cases = [
                    _through(self._block(c.body, live, targets) | read(c.guard), c.pattern)
                    for c in node.cases
                ]
                return _through(live.union(*cases), node.subject)
            case ast.Raise():
                return read(node) | targets.on_error
            case ast.AnnAssign(value=None):
                return live
        return _through(live, node)

    def _loop(self, node: ast.For | ast.While, live: Names, targets: _Targets) -> Names:
        endless = isinstance(node, ast.While) and is_always_true(node.test)
        end = self._block(node.orelse, live, targets)
        head = frozenset() if endless else end
        for _ in range(2):  # the first pass finds all that is live at the head, and the second spreads it
            inside = self._block(node.body, head, targets._replace(on_break=live, on_continue=head))
            if isinstance(node, ast.For):
                head = _through(inside, node.target) | end
            else:
                head = _through(inside if endless else inside | end, node.test)
        self.at_head[node], self.at_end[node] = head, end
        if isinstance(node, ast.For):
            return _through(head, node.iter)
        self.at_head[node] |= inside  # a `while` is carried just after its test
        return head

    def _try(self, node: ast.Try | ast.TryStar, live: Names, targets: _Targets) -> Names:
        live = self._block(node.finalbody, live, targets)
        targets = _Targets(*(each | read(*node.finalbody) for each in targets))
        handled = (self._block(each.body, live, targets) | read(each.type) for each in node.handlers)
        guarded = targets._replace(on_error=targets.on_error.union(*handled))
        return self._block(node.body, self._block(node.orelse, live, targets), guarded) | guarded.on_error


def _through(live: Names, *nodes: ast.AST) -> Names:
    """What is live before some nodes, given what is live after them."""
    return (live - bound(*nodes)) | read(*nodes)


def is_always_true(test: ast.expr) -> bool:
    return isinstance(test, ast.Constant) and bool(test.value)
