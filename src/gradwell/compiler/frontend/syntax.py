"""Questions about a syntax tree that can be answered without evaluating it."""

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

_NEW_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp)
_AUGMENTED_REDUCTIONS = {ast.Add: "add", ast.Sub: "add", ast.Mult: "mul"}
_CALLED_REDUCTIONS = {"min", "max", "minimum", "maximum"}
_REMEMBERED_NODES = 1 << 15  # a function is inlined many times, and each time the same questions are asked


def _walk(nodes: Sequence[ast.AST], not_into: tuple[type, ...] = _NEW_SCOPES) -> Iterator[ast.AST]:
    waiting = list(reversed(nodes))
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, not_into):
            waiting += _children_last_first(node)


@lru_cache(maxsize=_REMEMBERED_NODES)
def _children_last_first(node: ast.AST) -> tuple[ast.AST, ...]:
    return tuple(ast.iter_child_nodes(node))[::-1]


def assigned_names(nodes: Sequence[ast.AST]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in _assigned_by(node)))


@lru_cache(maxsize=_REMEMBERED_NODES)
def _assigned_by(root: ast.AST) -> tuple[str, ...]:
    return tuple(
        node.name if isinstance(node, ast.FunctionDef) else node.id
        for node in _walk([root])
        if isinstance(node, ast.FunctionDef)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )


def indexed_names(nodes: Sequence[ast.AST]) -> list[str]:
    """The `v` of each assignment to `v[i]`, `v.x` and the like."""
    return [name for node in nodes for name in _indexed_by(node)]


@lru_cache(maxsize=_REMEMBERED_NODES)
def _indexed_by(root: ast.AST) -> tuple[str, ...]:
    parts = (node for node in _walk([root]) if isinstance(node, ast.Subscript | ast.Attribute))
    owners = (access_path(node)[0] for node in parts if isinstance(node.ctx, ast.Store))
    return tuple(owner.id for owner in owners if isinstance(owner, ast.Name))


def access_path(node: ast.expr) -> tuple[ast.expr, list[ast.expr | str]]:
    """`a[i].x` as `a`, and the index or the attribute of each step from there."""
    steps: list[ast.expr | str] = []
    while isinstance(node, ast.Subscript | ast.Attribute):
        steps.insert(0, node.slice if isinstance(node, ast.Subscript) else node.attr)
        node = node.value
    return node, steps


def mentioned_names(root: ast.AST) -> list[str]:
    return [node.id for node in _walk([root], ()) if isinstance(node, ast.Name)]


def is_read(name: str, body: Sequence[ast.AST]) -> bool:
    """Whether a variable is read for anything but to assign its own items."""
    waiting = list(body)
    while waiting:
        match node := waiting.pop():
            case ast.Name(id=found, ctx=ast.Load()) if found == name:
                return True
            case ast.Assign(targets=[target]) | ast.AugAssign(target=target) if _indexed_by(target) == (
                name,
            ):
                if not isinstance(target, ast.Tuple | ast.List):
                    continue
        waiting += _children_last_first(node)
    return False


def is_used_besides(name: str, value: ast.expr, body: Sequence[ast.AST]) -> bool:
    """Whether a tensor's variable is used for more than its sizes, and its elements in `value`."""
    idle = {node.value for node in _walk([value]) if isinstance(node, ast.Subscript)}
    for node in _walk(body, ()):
        match node:
            case ast.Call(func=ast.Name(id="len"), args=[owner]) | ast.Attribute(value=owner, attr="shape"):
                idle.add(owner)
            case ast.Name(id=found, ctx=ast.Load()) if found == name and node not in idle:
                return True
    return False


def breaks(body: Sequence[ast.stmt]) -> list[ast.AST]:
    """The `break` statements that leave the loop with this body."""
    return [node for statement in body for node in _breaks_in(statement)]


@lru_cache(maxsize=_REMEMBERED_NODES)
def _breaks_in(root: ast.AST) -> tuple[ast.AST, ...]:
    nodes = _walk([root], (*_NEW_SCOPES, ast.For, ast.While))
    return tuple(node for node in nodes if isinstance(node, ast.Break))


def exits(body: Sequence[ast.stmt]) -> list[ast.AST]:
    """The `break` and `return` statements that leave the loop with this body."""
    return [*breaks(body), *(node for statement in body for node in _returns_in(statement))]


@lru_cache(maxsize=_REMEMBERED_NODES)
def _returns_in(root: ast.AST) -> tuple[ast.AST, ...]:
    return tuple(node for node in _walk([root]) if isinstance(node, ast.Return))


def is_left_only_by_return(loop: ast.While) -> bool:
    return isinstance(loop.test, ast.Constant) and bool(loop.test.value) and not breaks(loop.body)


def reduction_of(
    name: str, body: Sequence[ast.stmt], is_built_in: Callable[[str], bool], is_small: bool
) -> str | None:
    """The operation by which the body folds values into a variable, if that is all it does with it."""
    operations, mentions = set(), 0
    for node in _walk(body, ()):
        match node:
            case ast.Name(id=found) if found == name:
                mentions += 1
            case ast.AugAssign(target=ast.Name(id=found), op=operator) if found == name:
                operations.add(_AUGMENTED_REDUCTIONS.get(type(operator)))
                mentions -= 1
            case ast.Assign(targets=[ast.Name(id=found)], value=value) if found == name:
                operations.add(_folding_operation(name, value, is_built_in, is_small))
                mentions -= 2
    return operations.pop() if len(operations) == 1 and mentions == 0 else None


def _folding_operation(
    name: str, value: ast.expr, is_built_in: Callable[[str], bool], is_small: bool
) -> str | None:
    match value:
        case ast.BinOp(left=ast.Name(id=found), op=operator) if found == name:
            return _AUGMENTED_REDUCTIONS.get(type(operator))
        case ast.Call(func=ast.Name(id="fma"), args=[_, _, ast.Name(id=found)]) if found == name:
            return "add" if is_built_in("fma") else None
        case ast.Call(func=ast.Name(id=function), args=[_, _, *_] as operands) if any(
            _is_name(each, name) for each in operands
        ):
            return function if function in _CALLED_REDUCTIONS and is_built_in(function) else None
        case ast.Call(func=ast.Attribute(value=owner, attr="minimum" | "maximum" as method)) if is_small:
            return method if _is_name(owner, name) else None
    return None


def _is_name(node: ast.expr, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def with_variable_first(name: str, value: ast.expr) -> ast.expr:
    """`max(x, m)` as `max(m, x)`. In the first a NaN would wipe out whatever its lane had seen before."""
    match value:
        case ast.Call(func=ast.Name(id="min" | "max"), args=[first, *_]) if not _is_name(first, name):
            operands = sorted(value.args, key=lambda each: not _is_name(each, name))
            return ast.copy_location(ast.Call(value.func, operands, value.keywords), value)
    return value
