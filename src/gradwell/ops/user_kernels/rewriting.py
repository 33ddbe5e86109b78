"""A function of a user's kernel as the interpreter runs it: the same lines, with calls added inside them.

| Source | Runs as | So that |
|---|---|---|
| `total` | `cast(total, "float32")` | a number has the compiled kernel's type |
| `x[i] += v` | `adding(x)[i] += v` | an accumulation isn't taken for a read and a write |
| `x[p][0]` | `deferring(x)[p][0]` | only one element is touched |
"""

from __future__ import annotations
import __future__

import ast
import copy
from types import CodeType
from typing import Any

from gradwell.compiler.frontend.syntax import access_path, with_variable_first
from gradwell.compiler.source import Definition
from gradwell.ops.user_kernels.elements import adding, deferring
from gradwell.ops.user_kernels.expression_types import ExpressionTypes, Types

# Globals of the rewritten code. No Python name has a space in it.
CAST = "the cast"
HOOKS = {"the adding": adding, "the deferring": deferring, "the assertion": AssertionError}

# What can give a plain Python number where the kernel has a typed one. Operators follow their operands.
_UNTYPED = ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.IfExp | ast.BoolOp


def rewritten(code: CodeType, definition: Definition, found: ExpressionTypes) -> CodeType:
    tree = copy.deepcopy(definition)
    pairs = list(zip(ast.walk(definition), ast.walk(tree)))
    for old, new in pairs:
        if old in found.folds and isinstance(new, ast.Call):
            vars(new).update(vars(with_variable_first(found.folds[old], new)))
    _Rewriter({new: found.types.get(old) for old, new in pairs}).visit(tree)
    # Inside a function that takes them as parameters, the closure's variables are free variables again.
    module: Any = ast.parse(f"def outer({', '.join(code.co_freevars)}): pass")
    if isinstance(tree, ast.FunctionDef):
        tree.name = "the function"  # its own name may be a global that it reads
    module.body[0].body = [tree if isinstance(tree, ast.stmt) else ast.Expr(tree)]
    flags = __future__.annotations.compiler_flag
    outer = compile(ast.fix_missing_locations(module), code.co_filename, "exec", flags, dont_inherit=True)
    return _last_code(_last_code(outer)).replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _last_code(code: CodeType) -> CodeType:
    """That of the function defined there, which comes after any lambda among its defaults."""
    return [each for each in code.co_consts if isinstance(each, CodeType)][-1]


def _call(name: str, node: ast.expr, *constants: Any) -> ast.expr:
    call = ast.Call(ast.Name(name, ast.Load()), [node, *map(ast.Constant, constants)], [])
    return ast.copy_location(call, node)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, types: dict[ast.AST, Types]) -> None:
        self._types = types

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            return self._assignment(node)
        self.generic_visit(node)
        types = self._types.get(node)
        match node:
            case ast.Assert(test=test, msg=message):  # it holds under `python -O` too
                message = message or ast.copy_location(ast.Constant("assertion failed"), node)
                failure = ast.copy_location(ast.Raise(_call("the assertion", message)), node)
                return ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), test), [failure], []), node)
            case ast.BinOp(left=a, right=b) if types and not any(map(self._types.get, (a, b))):
                node.left = _call(CAST, a, types)  # constants, as in `1 / 0.0`, which only Python refuses
            case ast.Subscript(value=owner) | ast.Attribute(value=owner, attr="x" | "y" | "z" | "w"):
                self._defer(owner)
        if not types or not isinstance(node, _UNTYPED):
            return node
        cast = _call(CAST, node, types)
        self._types[cast] = types
        return cast

    def _defer(self, owner: ast.expr) -> None:
        if isinstance(owner, ast.Call) and getattr(owner.func, "id", None) == CAST:
            owner = owner.args[0]
        if isinstance(owner, ast.Subscript):
            owner.value = _call("the deferring", owner.value)

    def _assignment(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> list[ast.stmt]:
        """A variable that is about to change gets its type first, since a cast makes a copy."""
        casts: list[ast.stmt] = []
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            for part in ast.walk(target):
                if not isinstance(getattr(part, "ctx", None), ast.Store):
                    continue
                root, _ = access_path(part)  # type: ignore[arg-type]
                if isinstance(root, ast.Name) and (types := self._types.pop(root, None)):
                    old = _call(CAST, ast.copy_location(ast.Name(root.id, ast.Load()), node), types)
                    casts.append(ast.copy_location(ast.Assign([ast.Name(root.id, ast.Store())], old), node))
        self.generic_visit(node)
        match node:
            case ast.AugAssign(target=ast.Subscript() | ast.Attribute() as place, op=ast.Add() | ast.Sub()):
                place.value = _call("the adding", place.value)
        return [*casts, node]
