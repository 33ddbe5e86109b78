"""Which names a piece of syntax reads and binds."""

import ast
from collections.abc import Iterator

Names = frozenset[str]
Nested = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def _inside(node: Nested) -> list[ast.AST]:
    return [node.body] if isinstance(node, ast.Lambda) else [*node.body]


def _outside(node: ast.AST) -> list[ast.AST]:
    """The children of a node, less those in a scope of their own."""
    hidden = _inside(node) if isinstance(node, Nested) else []
    if isinstance(node, ast.comprehension):
        hidden = [node.target]
    return [child for child in ast.iter_child_nodes(node) if child not in hidden]


def in_scope(*nodes: ast.AST) -> Iterator[ast.AST]:
    """These nodes and all below them, without the bodies of nested functions and classes."""
    for node in nodes:
        yield node
        yield from in_scope(*_outside(node))


def parameters(arguments: ast.arguments) -> list[str]:
    every = [
        *arguments.posonlyargs,
        *arguments.args,
        arguments.vararg,
        *arguments.kwonlyargs,
        arguments.kwarg,
    ]
    return [each.arg for each in every if each]


def declared(kind: type[ast.Global | ast.Nonlocal], *nodes: ast.AST) -> Names:
    return frozenset(name for node in in_scope(*nodes) if isinstance(node, kind) for name in node.names)


def bound(*nodes: ast.AST) -> Names:
    return frozenset(filter(None, map(_name_bound_by, in_scope(*nodes))))


def _name_bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return node.id
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node.name
        case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
            return node.name
        case ast.MatchMapping():
            return node.rest
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return None


def read(*nodes: ast.AST | None) -> Names:
    names: set[str] = set()
    for node in filter(None, nodes):
        found = read(*_outside(node))
        match node:
            case ast.Name(id=name, ctx=ast.Load() | ast.Del()) | ast.AugAssign(target=ast.Name(id=name)):
                found |= {name}
            case _ if isinstance(node, Comprehension):
                found -= bound(*(each.target for each in node.generators))
                found |= read(node.generators[0].iter)
            case _ if isinstance(node, Nested):
                found |= closed_over(node)
        names |= found
    return frozenset(names)


def closed_over(node: Nested) -> Names:
    """The names that a nested function or class takes from around it."""
    body = _inside(node)
    own = frozenset() if isinstance(node, ast.ClassDef) else bound(*body).union(parameters(node.args))
    return (read(*body) - own) | declared(ast.Nonlocal, *body)


def jumps(node: ast.AST, kinds: tuple[type, ...] = (ast.Return, ast.Break, ast.Continue)) -> bool:
    """Whether a `return`, `break` or `continue` leaves this statement."""
    caught = node.body if isinstance(node, ast.For | ast.While) else []
    return isinstance(node, kinds) or any(
        jumps(child, (ast.Return,) if child in caught else kinds) for child in _outside(node)
    )
