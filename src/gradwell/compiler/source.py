"""Finds the syntax tree of a Python function."""

import ast
import linecache
from functools import cache, lru_cache
from types import CodeType, FunctionType

from gradwell.compiler.errors import KernelError

Definition = ast.FunctionDef | ast.Lambda

# Keyed by identity and holding the code object, since equal code objects can come from different files.
_sources: dict[int, tuple[CodeType, str]] = {}


def file_source(function: FunctionType) -> str:
    """The text of the function's file when it was first asked for, so a later edit changes nothing."""
    code = function.__code__
    if id(code) not in _sources:
        linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename, function.__globals__)
        _sources[id(code)] = code, _shared("".join(lines))
    return _sources[id(code)][1]


@cache
def _shared(text: str) -> str:
    return text


@lru_cache(maxsize=64)
def _definitions_by_line(text: str) -> dict[int, list[Definition]]:
    found: dict[int, list[Definition]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, Definition):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            found.setdefault(first, []).append(node)
    return found


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    candidates = _definitions_by_line(file_source(function)).get(code.co_firstlineno, [])
    # Outer lambdas come first, and the innermost that holds all the instructions is the one.
    for node in reversed(candidates):
        if node.name == code.co_name if isinstance(node, ast.FunctionDef) else _holds(node.body, code):
            return node
    raise KernelError(
        f"The source of `{code.co_name}` isn't available ({code.co_filename}, line {code.co_firstlineno}), "
        "and a kernel is compiled from its source.\nDefine it in a file or a notebook cell."
    )


def _holds(body: ast.expr, code: CodeType) -> bool:
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    return code.co_name == "<lambda>" and any(start <= first and last <= end for first, last in spans)
