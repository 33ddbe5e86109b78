"""The rewrite of one function's syntax tree.

Every name that it adds is in angle brackets, so that none can meet one of the user's. Nested functions and
classes are left alone: they are rewritten when they are called.
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Callable
from typing import Any, cast

from gradwell.graph import control, printing, texts
from gradwell.graph.rewriting import branches, conditions, exits, frames, loops, raising, scopes
from gradwell.graph.rewriting.liveness import Liveness, is_always_true

ITEM = "<item>"  # the one parameter of each function that the rewrite adds, and so its mark
_FRAME, _EXIT = "<frame>", "<exit>"
_WAYS = {ast.Return: "return", ast.Break: "break", ast.Continue: "continue"}


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(function: ast.expr, *arguments: Any) -> ast.Call:
    return ast.Call(function, [a if isinstance(a, ast.expr) else ast.Constant(a) for a in arguments], [])


def _frame_call(method: str, *arguments: Any) -> ast.Call:
    return _call(ast.Attribute(_load(_FRAME), method, ast.Load()), *arguments)


def _item_parameter() -> ast.arguments:
    return ast.arguments([], [ast.arg(ITEM)], None, [], [], None, [ast.Constant(None)])


def _lambda(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(_item_parameter(), body)


def function_def(name: str, arguments: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    node = cast(ast.FunctionDef, ast.parse("def _(): pass").body[0])  # its fields vary with Python's version
    node.name, node.args, node.body = name, arguments, body
    return node


class Rewriter(ast.NodeTransformer):
    """`visit` rewrites an expression, and `block` a list of statements."""

    def __init__(self, function: ast.FunctionDef, free: tuple[str, ...], convert: Callable[..., Any]) -> None:
        self.function, self.free, self.convert = function, frozenset(free), convert
        self.callees: dict[str, Any] = {}  # what the new code calls, by the name of a free variable
        self.body = [*function.body, ast.copy_location(ast.Return(None), function.body[-1])]
        self.liveness = Liveness(self.body)
        self.globals = scopes.declared(ast.Global, *self.body)
        self.nonlocals = scopes.declared(ast.Nonlocal, *self.body)
        self.parameters = scopes.parameters(function.args)
        self.own = scopes.bound(*self.body).union(self.parameters) - self.globals - self.nonlocals
        self._numbers = itertools.count()

    def rewritten_body(self) -> list[ast.stmt]:
        nested = [node for node in scopes.in_scope(*self.body) if isinstance(node, scopes.Nested)]
        outer = self.globals | self.nonlocals | self.free
        shared = outer.union(*map(scopes.closed_over, nested))
        names = sorted(self.own | outer)
        cells = [self.call(frames.cell_read_by, _lambda(_load(name))) for name in names]
        frame = self.call(frames.Frame, ast.Dict([*map(ast.Constant, names)], [*cells]), self.own, shared)
        inside: list[ast.stmt] = []
        whole = self.helper(inside, self.block(self.body), self.function)
        inside.append(ast.Return(ast.Attribute(_call(whole), "value", ast.Load())))
        # An annotation makes a variable local and gives it no value.
        local = [ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(0), None, 1) for name in self.own]
        with_frame = ast.With([ast.withitem(frame, ast.Name(_FRAME, ast.Store()))], inside)
        return [*self._declarations(self.nonlocals), *local, with_frame]

    def _declarations(self, nonlocals: scopes.Names) -> list[ast.stmt]:
        kinds = ((ast.Global, self.globals), (ast.Nonlocal, nonlocals))
        return [kind(sorted(names)) for kind, names in kinds if names]

    def refer(self, function: Callable[..., Any]) -> ast.Name:
        self.callees[name := f"<{function.__name__}>"] = function
        return _load(name)

    def call(self, function: Callable[..., Any], *arguments: Any) -> ast.Call:
        return _call(self.refer(function), *arguments)

    def call_with_frame(self, function: Callable[..., Any], *arguments: Any) -> ast.Call:
        return self.call(function, _load(_FRAME), *arguments)

    def helper(self, into: list[ast.stmt], body: list[ast.stmt], at: ast.stmt) -> ast.Name:
        """Define a function that runs some rewritten statements on the same variables."""
        name = f"<block {next(self._numbers)}>"
        body = [*self._declarations(self.own | self.nonlocals), *body, ast.Pass()]
        into.append(ast.copy_location(function_def(name, _item_parameter(), body), at))
        return _load(name)

    # Statements. A block that may jump ends by returning an `Exit`.

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        for index, node in enumerate(statements):
            may_jump, rest = scopes.jumps(node), statements[index + 1 :]
            new = [
                each if hasattr(each, "lineno") else ast.copy_location(each, node)
                for each in self.statement(node)
            ]
            if may_jump and rest and type(node) not in _WAYS:
                first, second = self.helper(done, new, node), self.helper(done, self.block(rest), node)
                going = self.call_with_frame(
                    branches.proceed, _call(first), second, self.liveness.after[rest[-1]]
                )
                return [*done, ast.copy_location(ast.Return(_call(going)), node)]
            done += new
        return done

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        done: list[ast.stmt] = []
        finish = ast.Return if scopes.jumps(node) else ast.Expr
        live = self.liveness.after[node]
        match node:
            case ast.Return() | ast.Break() | ast.Continue():
                value = [node.value and self.visit(node.value)] if isinstance(node, ast.Return) else []
                return [ast.Return(self.call(exits.jump, _WAYS[type(node)], live, *value))]
            case ast.Assert():
                message = [self.late_text(node.msg)] if node.msg else []
                error = self.call(raising.make_error, self.refer(AssertionError), *message)
                failed = self.condition(ast.UnaryOp(ast.Not(), node.test), conditions.claim)
                fail = self.helper(done, [ast.Raise(error)], node)
                return (
                    [*done, ast.Expr(self.call(branches.check, failed, fail))] if __debug__ else [ast.Pass()]
                )
            case ast.If(body=[ast.Raise()]):
                failed = self.condition(node.test, conditions.claim)
                fail = self.helper(done, self.block(node.body), node)
                return [*done, ast.Expr(self.call(branches.check, failed, fail)), *self.block(node.orelse)]
            case ast.If():
                sides = [self.helper(done, self.block(side), node) for side in (node.body, node.orelse)]
                chosen = self.call_with_frame(branches.choose, self.condition(node.test), *sides, live)
                return [*done, finish(_call(chosen))]
            case ast.For() | ast.While():
                loop = self.loop(done, node)
                otherwise = self.helper(done, self.block(node.orelse), node) if node.orelse else None
                return [*done, finish(self.call_with_frame(loops.after_loop, loop, otherwise, live))]
            case ast.Try() | ast.TryStar():
                return [self.try_statement(node)]
            case ast.With():
                node.items = [*map(self.visit, node.items), ast.withitem(self.call_with_frame(frames.Watch))]
                node.body = self.block(node.body)
                return [node, ast.Expr(_frame_call("raise_swallowed"))]
            case ast.Match():
                node.subject = self.visit(node.subject)
                for case in node.cases:
                    case.guard, case.body = case.guard and self.visit(case.guard), self.block(case.body)
                return [node]
            case ast.AnnAssign(value=ast.expr() as value):
                return [self.visit(ast.Assign([node.target], value))]
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign():
                return [ast.Pass()]
        return [self.visit(node)]

    def loop(self, into: list[ast.stmt], node: ast.For | ast.While) -> ast.expr:
        head, end, body = self.liveness.at_head[node], self.liveness.at_end[node], self.block(node.body)
        if isinstance(node, ast.For):
            each = self.helper(into, [ast.Assign([self.visit(node.target)], _load(ITEM)), *body], node)
            return self.call_with_frame(loops.for_loop, self.visit(node.iter), each, head, end)
        test = None if is_always_true(node.test) else _lambda(self.condition(node.test, conditions.claim))
        return self.call_with_frame(loops.while_loop, test, self.helper(into, body, node), head, end)

    def try_statement(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        caught = []
        for handler in node.handlers:
            handler.type = handler.type and self.visit(handler.type)
            handler.body = [ast.Expr(_frame_call("raise_swallowed")), *self.block(handler.body)]
            caught.append(copy.deepcopy(handler.type) or self.refer(BaseException))
        watch = self.call_with_frame(frames.Watch, _lambda(ast.Tuple(caught, ast.Load())))
        body = self.settled_block(node.body) if node.orelse else self.block(node.body)
        node.body = [ast.With([ast.withitem(watch)], body)]
        node.orelse, node.finalbody = self.block(node.orelse), self.settled_block(node.finalbody)
        return node

    def settled_block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """A block that returns only if it does jump, as a `return` skips an `else` and ends an error."""
        if not any(map(scopes.jumps, statements)):
            return self.block(statements)
        done: list[ast.stmt] = []
        exit = self.call(branches.settled, _call(self.helper(done, self.block(statements), statements[0])))
        jumped = ast.If(ast.NamedExpr(ast.Name(_EXIT, ast.Store()), exit), [ast.Return(_load(_EXIT))], [])
        return [*done, ast.copy_location(jumped, statements[0])]

    # Expressions.

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, scopes.Nested) else ast.copy_location(super().visit(node), node)

    def condition(self, node: ast.expr, decide: conditions.Decide = control.truth) -> ast.expr:
        """An expression of which only the truth matters, as a bool or a symbolic one."""
        match node:
            case ast.BoolOp():
                new = self.short_circuit(node, [self.condition(each, decide) for each in node.values], decide)
            case ast.UnaryOp(op=ast.Not()):
                new = self.call(conditions.negation, self.refer(decide), self.condition(node.operand, decide))
            case ast.Compare():
                new = self.call(decide, self.visit_Compare(node, decide))
            case _:
                new = self.call(decide, self.visit(node))
        return ast.copy_location(new, node)

    def short_circuit(self, node: ast.BoolOp, values: list[ast.expr], decide: conditions.Decide) -> ast.expr:
        left, *rest = values
        if not rest:
            return left
        right, is_and = _lambda(self.short_circuit(node, rest, decide)), isinstance(node.op, ast.And)
        return self.call_with_frame(conditions.short_circuit, self.refer(decide), is_and, left, right)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self.short_circuit(node, [self.visit(each) for each in node.values], control.truth)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return self.condition(node) if isinstance(node.op, ast.Not) else self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare, decide: conditions.Decide = control.truth) -> ast.AST:
        if len(node.ops) == 1 and not isinstance(node.ops[0], ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return self.generic_visit(node)
        links = [
            ast.Tuple([ast.Constant(type(op).__name__), _lambda(self.visit(operand))], ast.Load())
            for op, operand in zip(node.ops, node.comparators)
        ]
        return self.call_with_frame(conditions.compare, self.refer(decide), self.visit(node.left), *links)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        sides = [_lambda(self.visit(side)) for side in (node.body, node.orelse)]
        return _call(self.call_with_frame(conditions.select, self.condition(node.test), *sides))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        return _frame_call("assign", node.target.id, self.visit(node.value))

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        node.iter = self.visit(node.iter)
        node.ifs = [self.call(conditions.static_filter, self.condition(each)) for each in node.ifs]
        return node

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        self.generic_visit(node)
        iterable, node.generators[0].iter = node.generators[0].iter, _load(ITEM)
        return self.call_with_frame(loops.comprehend, iterable, _lambda(node), isinstance(node, ast.ListComp))

    visit_GeneratorExp = visit_ListComp

    def late_text(self, node: ast.expr) -> ast.expr:
        """An argument which, if it is an f-string, is put together when the graph runs."""
        node = self.visit(node)
        if not isinstance(node, ast.JoinedStr):
            return node
        parts = [
            ast.Tuple(
                [each.value, ast.Constant(each.conversion), each.format_spec or ast.Constant("")], ast.Load()
            )
            if isinstance(each, ast.FormattedValue)
            else each
            for each in node.values
        ]
        return ast.copy_location(self.call(texts.text, *parts), node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        if not isinstance(call := node.exc, ast.Call):
            return self.generic_visit(node)
        call.args = [self.visit(call.func), *map(self.late_text, call.args)]
        call.func, call.keywords = self.refer(raising.make_error), [*map(self.visit, call.keywords)]
        node.cause = node.cause and self.visit(node.cause)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(), attr="print")):
                late = copy.deepcopy(node)
                late.args, late.keywords = (
                    [*map(self.late_text, late.args)],
                    [*map(self.visit, late.keywords)],
                )
                is_ours = ast.Compare(late.func, [ast.Is()], [self.refer(printing.print)])
                return ast.IfExp(is_ours, late, self.plain_call(node))
        return self.plain_call(node)

    def plain_call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(func=ast.Name(id="super"), args=[]) if "__class__" in self.free and self.parameters:
                node.args = [_load("__class__"), _load(self.parameters[0])]
            case ast.Call(func=ast.Attribute(end_lineno=int(line))) if line != node.lineno:
                node.lineno, node.col_offset = line, 0  # Python blames a chained call on its method's line
        node.func = self.call(self.convert, node.func)
        return node
