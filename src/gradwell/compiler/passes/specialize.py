"""Fits a kernel to an export, which has one thread, and where many arguments are the same in every call."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock, known
from gradwell.compiler.copier import Copier
from gradwell.compiler.types import int64


def specialize(function: ir.Function, constants: Mapping[int, Any]) -> ir.Function:
    """The kernel without the parameters at these positions, and without the code that then never runs."""
    body, *subroutines = [
        _specialized(each, constants if each is function else {})
        for each in (function, *function.subroutines)
    ]
    invoked = _invoked_by(body)
    for index in reversed(range(len(subroutines))):
        if index in invoked:
            invoked |= _invoked_by(subroutines[index])
        else:
            subroutines[index] = replace(subroutines[index], statements=())
    kept = tuple(replace(old, body=new) for old, new in zip(function.subroutines, subroutines))
    return replace(function, body=body, subroutines=kept)


def on_one_thread(function: ir.Function) -> ir.Function:
    """A lowered kernel that asks its context for nothing but scratch."""
    subroutines = tuple(replace(each, interruptible=False) for each in function.subroutines)
    return ir.Function(function.name, _serial(function.body), False, subroutines)


def _specialized(function: ir.Function, constants: Mapping[int, Any]) -> ir.Block:
    folder, parameters = _Folder(Builder(ir.Position("", function.name, 0))), function.body.parameters
    for at, number in constants.items():
        folder.values[parameters[at]] = folder.builder.constant(number, parameters[at].type)
    kept = tuple(each for at, each in enumerate(parameters) if at not in constants)
    with folder.builder.inside(OpenBlock(kept)) as body:
        folder.block(function.body)
    return body.close()


def _invoked_by(block: ir.Block) -> set[int]:
    return {each.subroutine for each in ir.walk(block) if isinstance(each, ir.Invoke)}


class _Folder(Copier):
    def statement(self, statement: ir.Statement) -> Sequence[ir.Value]:
        numbers = [known(self[each]) for each in ir.operands_of(statement)]
        match statement, numbers:
            case ir.Compute(operation="threads"), _:
                return [self.builder.constant(1)]
            case ir.Compute(operation="floordiv" | "mod" as name, result=result), [a, int(b)] if (
                result.type is int64 and b > 0 and (a is not None or (name, b) == ("mod", 1))
            ):
                return [self.builder.constant(divmod(a or 0, b)[name == "mod"])]
            case ir.Compute(operation="select", result=result), [_, int(a), int(b)] if a == b:
                return [self.builder.constant(a, result.type)]
            case ir.If(then=then, otherwise=otherwise), [bool(holds)]:
                return self.block(then if holds else otherwise)
            case ir.If(then=then, otherwise=otherwise), _:
                results = super().statement(statement)
                return list(map(_agreed, results, self.all(then.results), self.all(otherwise.results)))
            case ir.While(initial=initial), [False, *_]:
                return self.all(initial)
            case ir.For(initial=initial), [int(start), int(stop), int(step), *_] if step > 0 >= stop - start:
                return self.all(initial)
        return super().statement(statement)


def _agreed(joined: ir.Value, first: ir.Value, second: ir.Value) -> ir.Value:
    return first if isinstance(known(first), int) and known(first) == known(second) else joined


def _serial(block: ir.Block) -> ir.Block:
    statements: list[ir.Statement] = []
    for statement in block.statements:
        match statement:
            case ir.If(then=then, otherwise=otherwise):
                statement = replace(statement, then=_serial(then), otherwise=_serial(otherwise))
            case ir.For(schedule="threads"):
                statement = replace(statement, schedule="serial", cost=None)
            case ir.For() | ir.While():
                statement = replace(statement, body=_serial(statement.body))
        statements.append(statement)
    return replace(block, statements=tuple(statements))
