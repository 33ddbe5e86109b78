"""Gives the rewritten form of anything that can be called."""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple, cast

from gradwell.compiler.errors import KernelError
from gradwell.compiler.source import Definition, closure_values, definition_of
from gradwell.graph.errors import is_users
from gradwell.graph.rewriting import scopes
from gradwell.graph.rewriting.builtin_forms import FORMS
from gradwell.graph.rewriting.syntax import ITEM, Rewriter, function_def

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SEE_THEIR_CALLER = frozenset({"locals", "vars", "dir", "eval", "exec"})  # and would see a block in its place


class _Rewrite(NamedTuple):
    original: CodeType  # held so that its identity isn't used again
    code: CodeType
    callees: dict[str, CellType]


_rewrites: dict[int, _Rewrite] = {}  # by identity, since equal code objects can come from different files


def converted(callee: Callable[..., Any]) -> Callable[..., Any]:
    """What to call in place of `callee` during a capture. Whatever can't be rewritten is left as it is."""
    cls = type(callee)
    if id(callee) in FORMS:
        return FORMS[id(callee)]
    if cls is FunctionType:
        return _function(cast(FunctionType, callee))
    if isinstance(callee, MethodType):
        function = converted(callee.__func__)
        return callee if function is callee.__func__ else MethodType(function, callee.__self__)
    if cls is functools.partial:
        partial = cast("functools.partial[Any]", callee)
        return functools.partial(converted(partial.func), *partial.args, **partial.keywords)
    if call := _special_method(cls, "__call__"):
        return MethodType(call, callee)
    if isinstance(callee, type) and cls.__call__ is type.__call__ and _special_method(callee, "__init__"):
        return functools.partial(_construct, callee)
    return callee


def _special_method(cls: type, name: str) -> Callable[..., Any] | None:
    """A class's method, if it has a rewritten form."""
    method = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    return new if type(method) is FunctionType and (new := _function(method)) is not method else None


def _construct(cls: Any, /, *arguments: Any, **keywords: Any) -> Any:
    made = converted(cls.__new__)(cls, *arguments, **keywords)
    if cls in type(made).__mro__:
        result = converted(type(made).__init__)(made, *arguments, **keywords)
        if result is not None:
            raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return made


def _function(function: FunctionType) -> FunctionType:
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    if is_users(function.__globals__.get("__name__")):
        if id(code) not in _rewrites:
            rewrite = _rewrites[id(code)] = _rewrite(function)
            _rewrites[id(rewrite.code)] = _Rewrite(rewrite.code, rewrite.code, {})
        _, code, replaced = _rewrites[id(code)]
    else:
        replaced = _inside_decorator(function)
    if not replaced:
        return function
    closure = tuple((cells | replaced)[name] for name in code.co_freevars)
    new = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    new.__kwdefaults__, new.__qualname__ = function.__kwdefaults__, function.__qualname__
    return new


def _inside_decorator(wrapper: FunctionType) -> dict[str, CellType]:
    """New cells that make one of our own wrappers call the rewritten form of what it wraps."""
    wrapped = getattr(wrapper, "__wrapped__", None)
    if wrapped is None or (inner := converted(wrapped)) is wrapped:
        return {}
    return {name: CellType(inner) for name, value in closure_values(wrapper).items() if value is wrapped}


def _rewrite(function: FunctionType) -> _Rewrite:
    code = function.__code__
    unchanged = _Rewrite(code, code, {})
    if code.co_flags & _SUSPENDS:
        return unchanged
    try:
        definition = _bare(definition_of(function), code)
    except KernelError:  # there is no source, or it has changed
        return unchanged
    if any(map(_sees_its_caller, scopes.in_scope(*definition.body))):
        return unchanged
    rewriter = Rewriter(definition, code.co_freevars, converted)
    definition.body = rewriter.rewritten_body()
    new = _named_like(_compile(definition, code, [*code.co_freevars, *rewriter.callees]), code)
    return _Rewrite(code, new, {name: CellType(callee) for name, callee in rewriter.callees.items()})


def _sees_its_caller(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name)) if name in _SEE_THEIR_CALLER:
            return len(node.args) < (2 if name in ("eval", "exec") else 1)
    return False


def _bare(source: Definition, code: CodeType) -> ast.FunctionDef:
    """A copy of a definition without its decorators and defaults, which have been evaluated already."""
    source = copy.deepcopy(source)
    source.args.defaults, source.args.kw_defaults = [], [None] * len(source.args.kwonlyargs)
    if isinstance(source, ast.Lambda):
        body: list[ast.stmt] = [ast.copy_location(ast.Return(source.body), source.body)]
    else:
        body = source.body
    definition = ast.copy_location(function_def("<function>", source.args, body), source)
    definition.lineno = code.co_firstlineno
    return definition


def _compile(definition: ast.FunctionDef, original: CodeType, free: list[str]) -> CodeType:
    """Compile inside a function that supplies the free variables, and a class that mangles names alike."""
    path = original.co_qualname.split(".")
    classes = [name for name, inner in pairwise(path) if "<" not in name and inner != "<locals>"]
    module = ast.parse("def outer():\n class _: pass")
    outer = cast(ast.FunctionDef, module.body[0])
    owner = cast(ast.ClassDef, outer.body[0])
    outer.args.args = [ast.arg(name) for name in free]
    # Mangling ignores leading underscores, and with them the name hides none of the user's.
    owner.name, owner.body = "_" * 16 + "".join(classes[-1:]), [definition]
    flags = original.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(module), original.co_filename, "exec", flags, dont_inherit=True)
    return next(each for each in _nested(code) if each.co_name == definition.name)


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _identity(code: CodeType) -> tuple[Any, ...]:
    positions = tuple(code.co_positions()) if code.co_name == "<lambda>" else ()
    # Two lambdas can share a line, and Python 3.12 gives no position to one that returns a constant.
    constants = [repr(each) for each in code.co_consts if positions and not isinstance(each, CodeType)]
    return code.co_name, code.co_firstlineno, code.co_freevars, positions, *constants


def _named_like(code: CodeType, original: CodeType) -> CodeType:
    """Name each block after the function, and give the user's nested definitions their own code back."""
    theirs = {_identity(each): each for each in _nested(original)}

    def fix(part: Any) -> Any:
        if not isinstance(part, CodeType):
            return part
        if part is code or ITEM in (*part.co_varnames, *part.co_cellvars):
            part = part.replace(co_name=original.co_name, co_qualname=original.co_qualname)
        elif not part.co_name.endswith(("comp>", "<genexpr>")):
            return theirs.get(_identity(part), part)
        return part.replace(co_consts=tuple(map(fix, part.co_consts)))

    return fix(code)
