"""Finds the syntax tree of a Python function."""

import __future__

import ast
import linecache
import operator
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakSet

from gradwell.compiler.errors import KernelError

Definition = ast.FunctionDef | ast.Lambda

# Keyed by identity and holding the code object, since equal code objects can come from different files.
_sources: dict[int, tuple[CodeType, str]] = {}
_STARTED = time.time() - 2  # some file systems round a file's time down by this much

# Python functions that a kernel must not call, and whose source is no part of one: operations on tensors.
HOST_FUNCTIONS: set[Any] = set()
KERNEL_BODIES: WeakSet[FunctionType] = WeakSet()  # of users' kernels


def kernel_body(value: Any) -> FunctionType | None:
    """The function of a user's kernel, or None for any other value."""
    body = getattr(value, "__dict__", {}).get("__wrapped__")
    return (
        body
        if type(body) is FunctionType and body in KERNEL_BODIES and type(value) is not FunctionType
        else None
    )


def file_source(function: FunctionType) -> str:
    """The text of the function's file when it was first asked for, so a later edit changes nothing."""
    code = function.__code__
    if id(code) not in _sources:
        linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename, function.__globals__)
        text = _shared("".join(lines))
        if _was_edited(code, text):
            raise KernelError(
                f"{code.co_filename} has changed since `{code.co_name}` was defined, and a kernel is "
                "compiled from its source.\nReload the module, or start the program again."
            )
        _sources[id(code)] = code, text
    return _sources[id(code)][1]


def _was_edited(code: CodeType, text: str) -> bool:
    """Whether the file was written while this program ran, and no longer compiles to this function."""
    try:
        if os.stat(code.co_filename).st_mtime < _STARTED or _is_instrumented(code):
            return False
        return code not in _code_objects(text, code.co_flags & __future__.annotations.compiler_flag)
    except OSError:  # a notebook cell, or a module in an archive
        return False
    except (SyntaxError, ValueError):
        return True


def _is_instrumented(code: CodeType) -> bool:
    """Import hooks, such as pytest's, add code that the source lacks, under names that it couldn't have."""
    return any(not name.isidentifier() for each in _nested(code) for name in each.co_names)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=8)
def _code_objects(text: str, flags: int) -> list[CodeType]:
    return list(_nested(compile(text, "<kernel>", "exec", flags, dont_inherit=True)))


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that a function, or any function inside it, mentions."""
    return list(dict.fromkeys(name for each in _nested(code) for name in each.co_names))


def closure_values(function: FunctionType) -> dict[str, Any]:
    """What a function has captured. A variable that has no value yet is left out."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


@cache
def _shared(text: str) -> str:
    return text


@lru_cache(maxsize=64)
def _tree(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # the function only claims to come from this file
        return ast.Module([], [])


def _first_line(node: Any) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


@lru_cache(maxsize=4096)
def _definitions_at(text: str, line: int) -> list[Definition]:
    return [
        node
        for node in _spanning(_tree(text), line)
        if isinstance(node, Definition) and _first_line(node) == line
    ]


def _spanning(parent: ast.AST, line: int) -> Iterator[ast.AST]:
    """The nodes that reach over a line, or have no position, each before those inside it."""
    for node in ast.iter_child_nodes(parent):
        last = getattr(node, "end_lineno", None)
        if last is None or (line <= last and _first_line(node) <= line):
            yield node
            yield from _spanning(node, line)


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    candidates = _definitions_at(file_source(function), code.co_firstlineno)
    # Outer lambdas come first, and the innermost that holds all the instructions is the one.
    for node in reversed(candidates):
        if node.name == code.co_name if isinstance(node, ast.FunctionDef) else _is_source_of(node, code):
            return node
    raise KernelError(
        f"The source of `{code.co_name}` isn't available ({code.co_filename}, line {code.co_firstlineno}), "
        "and a kernel is compiled from its source.\nDefine it in a file or a notebook cell."
    )


def _is_source_of(node: ast.Lambda, code: CodeType) -> bool:
    if code.co_name != "<lambda>":
        return False
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    if not spans:  # Python 3.12 gives no position to a lambda that returns a constant
        alone = list(_nested(compile(ast.Expression(node), "<kernel>", "eval")))[-1]
        parts = operator.attrgetter("co_code", "co_consts", "co_names", "co_varnames")
        return not isinstance(body, ast.Lambda) and repr(parts(alone)) == repr(parts(code))
    return any(start <= first and last <= end for first, last in spans)
