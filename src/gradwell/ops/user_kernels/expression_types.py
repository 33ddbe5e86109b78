"""Finds the type that the compiler gives each expression of a user's code.

Python alone can't tell. After `total = 0` it has an int, where a kernel that goes on to add floats in a loop
has a float32, even if the loop runs no times.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from gradwell.compiler.frontend import translate
from gradwell.compiler.frontend.control_flow import CarriedBody
from gradwell.compiler.frontend.statements import Statements
from gradwell.compiler.frontend.values import MEMORY
from gradwell.compiler.ir import Value
from gradwell.compiler.source import Definition
from gradwell.compiler.target import Target

# The name of a run-time number's type, a tuple of these for a sequence, or None for what has no such number.
Types = str | tuple[Any, ...] | None


@dataclass
class ExpressionTypes:
    definitions: dict[tuple[str, CodeType], Definition] = field(default_factory=dict)  # with their files
    # An expression whose type differs from one inlined call to another has None, and follows its operands.
    types: dict[ast.AST, Types] = field(default_factory=dict)
    folds: dict[ast.AST, str] = field(default_factory=dict)  # the right side of each, with its variable


def expression_types(function: FunctionType, signature: Sequence[Any], target: Target) -> ExpressionTypes:
    found = ExpressionTypes()
    translate(function, signature, target, True, make_evaluator=partial(_Recorder, found))
    return found


def _types_of(value: Any) -> Types:
    if isinstance(value, Value):
        return repr(value.type)
    if not isinstance(value, tuple | list) or _has_tensor(value):  # its items are typed as they are read
        return None
    parts = tuple(map(_types_of, value))
    return parts if any(parts) else None


def _has_tensor(value: Any) -> bool:
    return any(map(_has_tensor, value)) if isinstance(value, tuple | list) else isinstance(value, MEMORY)


class _Recorder(Statements):
    def __init__(self, found: ExpressionTypes, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._found = found

    def call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        result = super().call(function, *arguments, **keywords)
        if isinstance(function, FunctionType) and function in self._closures:
            code = function.__code__
            self._found.definitions[code.co_filename, code] = self._closures[function].definition
        return result

    def evaluate(self, node: ast.expr) -> Any:
        value = super().evaluate(node)
        if self.numbers.is_strict:
            types = _types_of(value)
            if self._found.types.setdefault(node, types) != types:
                self._found.types[node] = None
        return value

    def fold(self, name: str, value: ast.expr) -> ast.expr:
        self._found.folds[value] = name
        return super().fold(name, value)

    def carry(self, names: Sequence[str], indices: Sequence[Value], run: Callable[[], None]) -> CarriedBody:
        """A loop's body runs until its types settle, and only the last run counts."""
        before = self._found.types

        def run_afresh() -> None:
            self._found.types = dict(before)
            run()

        return super().carry(names, indices, run_afresh)
