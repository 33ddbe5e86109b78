"""A user's kernel from a document. The document has indices and no addresses, and each gets a bounds check.

None of its text reaches LLVM: the symbol has a fixed name, and messages stay in Python.
"""

from __future__ import annotations

import json
import re
import string
from collections.abc import Sequence
from types import FunctionType
from typing import Any, cast

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock, known
from gradwell.compiler.copier import Copier
from gradwell.compiler.fingerprint import fingerprint
from gradwell.compiler.frontend.values import Array, Parameter, leaves
from gradwell.compiler.target import Target
from gradwell.compiler.types import SCALAR_TYPES, boolean, int64
from gradwell.compiler.verifier import verify
from gradwell.core.dtypes import DTYPES
from gradwell.deploy.gwm.fields import chosen, item, read_float, record, require, shown, typed
from gradwell.ops.user_kernels.arguments import Variant
from gradwell.ops.user_kernels.forms import Form
from gradwell.runtime.targets import current_target
from gradwell.version import __version__

KERNEL_VERSION = 1
MOST_NESTING = 64

COMPUTATIONS = frozenset({
    "neg", "abs", "not", "sqrt", "add", "sub", "mul", "div", "floordiv", "mod", "copysign", "min", "max",
    "minimum", "maximum", "and", "or", "xor", "shl", "shr", "fma", "detach", "lt", "le", "eq", "ne", "select",
    "cast", "bitcast",
})  # fmt: skip
SCHEDULES: dict[str, ir.Schedule] = {"serial": "serial", "parallel": "parallel", "lanes": "lanes"}

_REDUCTIONS = {name: name for name in ("add", "mul", "min", "max", "minimum", "maximum")}
_ERRORS = ("AssertionError", "IndexError", "OverflowError", "RuntimeError", "ValueError", "ZeroDivisionError")
_SPEC = re.compile(r"(.?[<>=^])?[-+ ]?z?#?\d{0,3}[_,]?(\.\d{1,2})?[bdeEfFgGnoxX%]?")  # none makes much text


def saved_kernel() -> None:
    """Stands for the function that a kernel was made from."""


class SavedForm(Form):
    def __init__(self, given: Any) -> None:
        version = typed(typed(given, dict).get("version"), int)
        require(
            version == KERNEL_VERSION,
            f"a kernel has version {version}, and this release reads {KERNEL_VERSION}. Upgrade Gradwell",
        )
        self.record = record(given, ["version", "name", "values", "places", "operands", "body"])
        self.types = [chosen(SCALAR_TYPES, each, "type") for each in typed(given["values"], list)]
        self.places = list(map(_position, typed(given["places"], list)))
        described = list(map(self._operand, typed(given["operands"], list)))
        kinds, fixed = [kind for kind, _ in described], tuple(sizes for _, sizes in described)
        digest, names = fingerprint(json.dumps(given), __version__), ("an operand",) * len(kinds)
        variant = Variant(digest, cast(FunctionType, saved_kernel), names, fixed, (), cast(Any, None))
        super().__init__(variant, kinds, current_target(), checked=True)
        self.name = self.primitive.name = typed(given["name"], str)

    def _operand(self, given: Any) -> tuple[Any, tuple[int, ...]]:
        """Its kind, and the fixed sizes of its last axes."""
        if "value" in typed(given, dict):
            type = item(self.types, record(given, ["value"])["value"], "value")
            return bool if type.is_bool else float if type.is_float else int, ()
        record(given, ["dtype", "sizes", "fixed_sizes"])
        fixed = tuple(typed(each, int) for each in typed(given["fixed_sizes"], list))
        require(all(0 <= each < 2**31 for each in fixed), f"a kernel can't have the sizes {shown(fixed)}")
        return (chosen(DTYPES, given["dtype"], "dtype"), len(typed(given["sizes"], list)) + len(fixed)), fixed

    def translate(self, keeps_rules: bool = False, target: Target | None = None) -> ir.Function:
        """It is the same for every target."""
        verify(function := _Reader(self).function())
        return _Guarding(keeps_rules).function(function)


def _position(given: Any) -> ir.Position:
    """An error shows its line of source, and a name in angle brackets keeps it from opening a file."""
    file = re.sub(r"[/\\]", "_", typed(record(given, ["file", "function", "line"])["file"], str))
    return ir.Position(f"<{file}>", typed(given["function"], str), typed(given["line"], int))


_NOWHERE = ir.Position("<saved>", "kernel", 0)


class _Reader:
    """It builds the IR as it is written, and leaves types and scopes to the verifier."""

    def __init__(self, form: SavedForm) -> None:
        self.form, self.builder, self.depth = form, Builder(_NOWHERE), 0
        self.values = list(map(ir.Value, form.types))
        self.parameters: dict[Parameter, ir.Value] = {}

    def function(self) -> ir.Function:
        given, signature = self.form.record, self.form.signature
        for operand, each in zip(given["operands"], signature):
            indices = operand["sizes"] if isinstance(each, Array) else [operand["value"]]
            for parameter, index in zip(each.shape if isinstance(each, Array) else [each], indices):
                self.parameters[parameter] = value = self.defined(index)
                require(value.type is parameter.type, f"the kernel's value {index} has the wrong type")
        declared = [each for each in leaves(tuple(signature)) if isinstance(each, Parameter)]
        declared.sort(key=lambda each: each.position)
        parameters = tuple(self.parameters.setdefault(each, ir.Value(each.type)) for each in declared)
        with self.builder.inside(OpenBlock(parameters)) as body:
            self.statements(given["body"])
        return ir.Function(saved_kernel.__name__, body.close(), interruptible=True)

    def defined(self, index: Any) -> ir.Value:
        return item(self.values, index, "value")

    def all_defined(self, indices: Any) -> tuple[ir.Value, ...]:
        return tuple(map(self.defined, typed(indices, list)))

    def value(self, given: Any) -> ir.Value:
        if type(given) is not dict:
            return self.defined(given)
        kind, number = chosen(SCALAR_TYPES, record(given, ["type", "value"])["type"], "type"), given["value"]
        return self.builder.constant(
            read_float(number) if kind.is_float else typed(number, bool if kind.is_bool else int), kind
        )

    def all(self, given: Any) -> tuple[ir.Value, ...]:
        return tuple(map(self.value, typed(given, list)))

    def block(self, given: Any) -> ir.Block:
        record(given, ["parameters", "statements", "results"])
        self.depth += 1
        require(self.depth <= MOST_NESTING, f"a kernel's blocks are nested more than {MOST_NESTING} deep")
        with self.builder.inside(OpenBlock(self.all_defined(given["parameters"]))) as block:
            self.statements(given["statements"])
        self.depth -= 1
        return block.close(self.all(given["results"]))

    def statements(self, given: Any) -> None:
        for each in typed(given, list):
            name = typed(typed(each, dict).get("do"), str)
            place = item(self.form.places, each["place"], "place") if "place" in each else _NOWHERE
            self.builder.position = place
            self.builder.add(self.statement(name, each, place))

    def statement(self, name: str, given: dict[str, Any], place: ir.Position) -> ir.Statement:
        def has(*keys: str) -> None:
            record(given, ["do", *keys], ["place"])

        match name:
            case "load":
                has("result", "array", "indices")
                return ir.Load(place, self.defined(given["result"]), *self.element(given))
            case "store":
                has("array", "indices", "value")
                return ir.Store(place, *self.element(given), self.value(given["value"]))
            case "accumulate":
                has("array", "indices", "value", "distinct")
                is_distinct = typed(given["distinct"], bool)
                return ir.Accumulate(
                    place, *self.element(given), self.value(given["value"]), None, is_distinct
                )
            case "check":
                has("condition", "error", "message", "values")
                require(given["error"] in _ERRORS, f"a kernel can't raise {shown(given['error'])}")
                values = self.all(given["values"])
                message = _checked_template(typed(given["message"], str), len(values))
                return ir.Check(place, self.value(given["condition"]), given["error"], message, values)
            case "if":
                has("results", "condition", "then", "otherwise")
                sides = self.block(given["then"]), self.block(given["otherwise"])
                return ir.If(
                    place, self.all_defined(given["results"]), self.value(given["condition"]), *sides
                )
            case "for":
                has("results", "start", "stop", "step", "initial", "body", "schedule", "reductions")
                return self.loop(given, place)
            case "while":
                has("results", "initial", "body")
                results, initial = self.all_defined(given["results"]), self.all(given["initial"])
                return ir.While(place, results, initial, self.block(given["body"]))
            case "derived":
                has("results", "values", "inputs", "rule")
                rule, results = self.block(given["rule"]), self.all_defined(given["results"])
                writes = any(isinstance(each, ir.Store | ir.Accumulate) for each in ir.walk(rule))
                require(not writes, "a gradient rule can't write")
                return ir.Derived(place, results, self.all(given["values"]), self.all(given["inputs"]), rule)
        require(name in COMPUTATIONS, f"the kernel statement {shown(name)} is unknown to this release")
        has("result", "operands")
        return ir.Compute(place, self.defined(given["result"]), name, self.all(given["operands"]))

    def element(self, given: dict[str, Any]) -> tuple[ir.Value, ir.Value]:
        """The pointer and the offset. Sizes and strides are the array's own, whatever the document says."""
        array, builder = item(self.form.signature, given["array"], "operand"), self.builder
        require(isinstance(array, Array), "a kernel indexes a number")
        shape, strides = (
            [
                self.parameters[each] if isinstance(each, Parameter) else builder.constant(each)
                for each in part
            ]
            for part in (array.shape, array.strides)
        )
        offset = builder.locate(builder.constant(0), self.all(given["indices"]), shape, strides, checked=True)
        return self.parameters[array.buffer], offset

    def loop(self, given: dict[str, Any], place: ir.Position) -> ir.For:
        schedule = chosen(SCHEDULES, given["schedule"], "schedule")
        start, stop, step = (self.value(given[key]) for key in ("start", "stop", "step"))
        reductions = tuple(
            chosen(_REDUCTIONS, each, "reduction") for each in typed(given["reductions"], list)
        )
        is_counting = (known(start), known(step)) == (0, 1)
        require(schedule == "serial" or is_counting, "a parallel loop must count up from 0")
        results, initial = self.all_defined(given["results"]), self.all(given["initial"])
        return ir.For(
            place, results, start, stop, step, initial, self.block(given["body"]), schedule, reductions
        )


def _checked_template(template: str, count: int) -> str:
    fields = [each[1:3] for each in string.Formatter().parse(template) if each[1] is not None]
    is_plain = all(name in ("", *SCALAR_TYPES) and _SPEC.fullmatch(spec or "") for name, spec in fields)
    require(is_plain and len(fields) == count, f"the message {shown(template)} doesn't suit its values")
    return template


class _Guarding(Copier):
    """Adds the checks that the front end makes and the passes count on, where a document may lack them.

    The builder shares equal values, and then drops a check of a condition that has been checked.
    """

    def __init__(self, keeps_rules: bool) -> None:
        super().__init__(Builder(_NOWHERE))
        self.keeps_rules = keeps_rules

    def statement(self, statement: ir.Statement) -> Sequence[ir.Value]:
        builder = self.builder
        match statement:
            case ir.Derived(values=values) | ir.Compute(operation="detach", operands=values):
                if not self.keeps_rules:
                    return self.all(values)
            case ir.Locate(start=start, indices=indices, shape=shape, strides=strides):
                return [
                    builder.locate(self[start], self.all(indices), self.all(shape), self.all(strides), True)
                ]
            case ir.Check(condition=condition, exception=exception, message=message, values=values):
                builder.check(self[condition], exception, message, self.all(values))
                return ()
            case ir.Compute(operation="floordiv" | "mod", operands=[_, divisor]) if divisor.type is int64:
                self._require_nonzero(
                    self[divisor], "ZeroDivisionError", "integer division or modulo by zero"
                )
            case ir.For(stop=stop, step=step) if known(self[step]) not in (1, -1):
                self._require_nonzero(self[step], "ValueError", "range() has a step of zero")
                self._require_no_wrap(self[stop], self[step])
        return super().statement(statement)

    def _require_nonzero(self, value: ir.Value, exception: str, message: str) -> None:
        if not known(value):
            self.builder.check(self.builder.compute("ne", value, self._number(0)), exception, message, ())

    def _require_no_wrap(self, stop: ir.Value, step: ir.Value) -> None:
        compute = self.builder.compute
        rising = compute("lt", self._number(0), step)
        beyond = compute(
            "add", stop, compute("sub", step, compute("select", rising, *map(self._number, (1, -1))))
        )
        fits = compute(
            "select", rising, compute("le", stop, beyond), compute("le", beyond, stop), type=boolean
        )
        self.builder.check(fits, "OverflowError", "range() would step beyond 64 bits", ())

    def _number(self, number: int) -> ir.Value:
        return self.builder.constant(number)
