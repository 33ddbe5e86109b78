"""f-strings and `print`: text with values that are known only at run time."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from gradwell.compiler import ir
from gradwell.compiler.errors import Unsupported
from gradwell.compiler.frontend.arithmetic import Arithmetic
from gradwell.compiler.frontend.values import Array, Buffer, Generated, children, kind_of, rebuild
from gradwell.compiler.ir import Value
from gradwell.compiler.messages import escaped, render
from gradwell.compiler.types import Type, float64, int64

if TYPE_CHECKING:
    from gradwell.compiler.frontend.expressions import Expressions

_PLAIN = (type(None), bool, int, float, str, range, Type)  # a kernel's digest decides how these look
_CONVERSIONS: dict[int, Any] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


@dataclass(frozen=True, eq=False, repr=False)
class Text:
    """A template as `messages.py` has it, with its values."""

    template: str
    values: tuple[Value, ...] = ()

    def __add__(self, other: Text | str) -> Text:
        other = _as_text(other)
        return Text(self.template + other.template, self.values + other.values)

    def __radd__(self, other: str) -> Text:
        return _as_text(other) + self

    def _refuse(self, *_: Any) -> NoReturn:
        raise Unsupported("text with run-time values can only be printed or raised.", "Use the numbers.")

    __eq__ = __bool__ = __repr__ = _refuse
    __hash__ = object.__hash__


class _Hole:
    def __repr__(self) -> str:
        return "\0"  # which the repr of no string has


def _as_text(text: Text | str) -> Text:
    if not isinstance(text, Text | str):
        raise TypeError(f"expected a string, but got {kind_of(text)}")
    return text if isinstance(text, Text) else Text(escaped(text))


def _field(numbers: Arithmetic, value: Value, suffix: str = "") -> Text:
    if value.type.is_vector:
        raise Unsupported("an explicit vector can't be shown.", "Show its lanes one by one.")
    template = f"{{{'' if value.type is int64 else value.type}{suffix}}}"
    render(template, [0])  # so that a wrong format is refused now
    if value.type.is_float:
        value = numbers.builder.compute("bitcast", numbers.convert(value, float64), type=int64)
    return Text(template, (numbers.convert(value, int64),))


def shown(
    numbers: Arithmetic, value: Any, spec: str = "", conversion: int = -1, lenient: bool = False
) -> Any:
    """What an f-string's field makes of a value: a string or a `Text`. `lenient` allows any constant."""
    if isinstance(value, Value):
        return _field(numbers, value, "!s" * (conversion != -1) + ":" * bool(spec) + spec)
    if isinstance(value, Text) and not spec and conversion in (-1, ord("s")):
        return value
    fields: list[Text] = []

    def with_holes(part: Any) -> Any:
        if isinstance(part, Value):
            fields.append(_field(numbers, part))
            return _Hole()
        parts = children(part)
        if isinstance(part, Array | Buffer | Generated) or not (
            lenient or parts is not None or type(part) in (*_PLAIN, Text)
        ):
            what = "a whole tensor" if isinstance(part, Array | Buffer) else f"a {kind_of(part)}"
            raise Unsupported(f"a kernel can't show {what}.", "Show numbers, strings and tuples of them.")
        return part if parts is None else rebuild(part, list(map(with_holes, parts)))

    value = with_holes(value)
    text = format(_CONVERSIONS[conversion](value) if conversion != -1 else value, spec)
    if not fields:
        return text
    if spec:
        raise Unsupported("a sequence with run-time values takes no format.", "Format its items one by one.")
    first, *rest = text.split("\0")
    return sum((field + literal for field, literal in zip(fields, rest, strict=True)), _as_text(first))


def joined(evaluator: Expressions, node: ast.expr, lenient: bool = False) -> Any:
    """The text of any expression, such as an f-string."""
    if isinstance(node, ast.JoinedStr):
        text = ""
        for part in node.values:
            text += joined(evaluator, part, lenient)
        return text
    if not isinstance(node, ast.FormattedValue):
        return shown(evaluator.numbers, evaluator.evaluate(node), lenient=lenient)
    value, spec = evaluator.evaluate(node.value), joined(evaluator, node.format_spec or ast.Constant(""))
    if isinstance(spec, Text) or escaped(spec) != spec:
        raise Unsupported("a format must be known at compile time, and have no braces.", "Write it out.")
    return shown(evaluator.numbers, value, spec, node.conversion, lenient)


def message(evaluator: Expressions, node: ast.expr | None) -> Text:
    """That of an `assert` or a `raise`."""
    return _as_text(joined(evaluator, node, lenient=True) if node else "assertion failed")


def print_(
    evaluator: Expressions,
    *values: Any,
    sep: Any = None,
    end: Any = None,
    file: Any = None,
    flush: Any = True,
) -> None:
    if file is not None:
        raise Unsupported(
            "a kernel prints only to `sys.stdout`.", "Use `contextlib.redirect_stdout` outside."
        )
    text, sep, end = Text(""), _as_text(" " if sep is None else sep), "\n" if end is None else end
    for position, value in enumerate(values):
        text = (text + sep if position else text) + shown(evaluator.numbers, value)
    text += end
    evaluator.builder.add(ir.Print(evaluator.builder.position, text.template, text.values))
