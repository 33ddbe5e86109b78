"""A user's kernel as a document's subset of the kernel IR: scalars, and arrays that are indexed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.builder import known
from gradwell.compiler.frontend.values import Array, Parameter
from gradwell.compiler.target import X86_64
from gradwell.deploy.gwm.fields import write_float
from gradwell.deploy.gwm.kernel_reading import COMPUTATIONS, KERNEL_VERSION, SCHEDULES, SavedForm
from gradwell.ops.user_kernels.forms import Form


def describe_kernel(form: Form) -> dict[str, Any]:
    """Maths functions are inlined, in the form that needs no instruction that any machine lacks."""
    if isinstance(form, SavedForm):
        return form.record
    writer = _Writer(form, form.translate(keeps_rules=True, target=X86_64))
    operands = list(map(writer.operand, range(len(form.kinds))))
    body = writer.statements(writer.code.body)
    return {
        "version": KERNEL_VERSION,
        "name": form.name,
        "operands": operands,
        "body": body,
        "values": [repr(each.type) for each in writer.indices],
        "places": [{"file": file, "function": name, "line": line} for file, name, line in writer.places],
    }


class _Writer:
    def __init__(self, form: Form, code: ir.Function) -> None:
        self.form, self.code = form, code
        self.indices: dict[ir.Value, int] = {}
        self.places: dict[tuple[str, str, int], int] = {}
        self.located: dict[ir.Value, ir.Locate] = {}
        self.arrays = {code.body.parameters[at]: at for at in form.arrays}

    def parameter(self, parameter: Parameter) -> ir.Value:
        return self.code.body.parameters[parameter.position]

    def operand(self, at: int) -> dict[str, Any]:
        if not isinstance(given := self.form.signature[at], Array):
            return {"value": self.define([self.parameter(given)])[0]}
        return {
            "dtype": self.form.kinds[at][0].name,
            "sizes": self.define(
                [self.parameter(each) for each in given.shape if isinstance(each, Parameter)]
            ),
            "fixed_sizes": list(self.form.variant.fixed_sizes[at]),
        }

    def define(self, values: Sequence[ir.Value]) -> list[int]:
        return [self.indices.setdefault(each, len(self.indices)) for each in values]

    def value(self, value: ir.Value) -> Any:
        if not isinstance(value, ir.Constant):
            return self.indices[value]
        return {
            "type": repr(value.type),
            "value": write_float(value.value) if value.type.is_float else value.value,
        }

    def all(self, values: Sequence[ir.Value]) -> list[Any]:
        return list(map(self.value, values))

    def place(self, position: ir.Position) -> int:
        key = os.path.basename(position.file), position.function, position.line
        return self.places.setdefault(key, len(self.places))

    def block(self, block: ir.Block) -> dict[str, Any]:
        parameters = self.define(block.parameters)
        return {
            "parameters": parameters,
            "statements": self.statements(block),
            "results": self.all(block.results),
        }

    def statements(self, block: ir.Block) -> list[dict[str, Any]]:
        written = []
        for each in block.statements:
            if isinstance(each, ir.Locate):
                self.located[each.result] = each
                continue
            try:
                written.append(self.statement(each))
            except KeyError:  # a statement or a value that the subset lacks
                what = (
                    "prints" if isinstance(each, ir.Print) else "uses vectors, scratch, strides or addresses"
                )
                raise ValueError(f"at {each.position.file}:{each.position.line}, the kernel {what}") from None
        return written

    def statement(self, statement: ir.Statement) -> dict[str, Any]:
        results = ir.results_of(statement)
        if any(each.type.is_vector or each.type.pointee for each in results):
            raise KeyError
        match statement:
            case ir.Compute(operation=name, operands=operands) if name in COMPUTATIONS:
                return {"do": name, "result": self.define(results)[0], "operands": self.all(operands)}
            case ir.Load():
                return {"do": "load", "result": self.define(results)[0], **self.element(statement)}
            case ir.Store(value=value):
                return {"do": "store", **self.element(statement), "value": self.value(value)}
            case ir.Accumulate(value=value, distinct=distinct):
                fields = {"value": self.value(value), "distinct": distinct}
                return {"do": "accumulate", **self.element(statement), **fields}
            case ir.Check():
                return {
                    "do": "check",
                    "condition": self.value(statement.condition),
                    "error": statement.exception,
                    "message": statement.message,
                    "values": self.all(statement.values),
                    "place": self.place(statement.position),
                }
            case ir.If(condition=condition, then=then, otherwise=otherwise):
                fields = {"condition": self.value(condition), "then": self.block(then)}
                return {
                    "do": "if",
                    **fields,
                    "otherwise": self.block(otherwise),
                    "results": self.define(results),
                }
            case ir.For():
                return {
                    "do": "for",
                    "schedule": SCHEDULES[statement.schedule],
                    **dict(zip(("start", "stop", "step"), self.all(ir.operands_of(statement)))),
                    "initial": self.all(statement.initial),
                    "reductions": list(statement.reductions),
                    "body": self.block(statement.body),
                    "results": self.define(results),
                }
            case ir.While(initial=initial, body=body):
                fields = {"initial": self.all(initial), "body": self.block(body)}
                return {"do": "while", **fields, "results": self.define(results)}
            case ir.Derived(values=values, inputs=inputs, rule=rule):
                fields = {"values": self.all(values), "inputs": self.all(inputs), "rule": self.block(rule)}
                return {"do": "derived", **fields, "results": self.define(results)}
        raise KeyError

    def element(self, access: ir.Load | ir.Store | ir.Accumulate) -> dict[str, Any]:
        at, place = self.arrays[access.buffer], self.located[access.offset]
        if known(place.start) != 0 or place.strides != tuple(
            map(self.parameter, self.form.arrays[at].strides)
        ):
            raise KeyError
        return {"array": at, "indices": self.all(place.indices), "place": self.place(access.position)}
