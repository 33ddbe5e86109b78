"""The document's table of numbers: named sizes, registers, and arithmetic on the entries before."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from gradwell.deploy.gwm.fields import chosen, item, read_float, record, require, shown, typed, write_float
from gradwell.graph.symbols import (
    Number,
    compute,
    factors_of,
    kind_of,
    sorts_in,
    substitute,
    symbol,
    terms_of,
)

_KINDS: dict[str, type] = {"bool": bool, "int": int, "float": float}
_UNARY = ("not", "abs", "int", "float", "sqrt")
_BINARY = (
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "min", "max", "lt", "le", "eq", "and", "or",
    "xor", "lshift", "rshift",
)  # fmt: skip
_OPERATIONS = {name: name + "_" * (name in ("not", "and", "or")) for name in (*_UNARY, *_BINARY)}

# A few entries can stand for a number of any length, by squaring again and again.
MOST_LEAVES, MOST_TERMS = 10_000, 100
_INT64 = range(-(2**63), 2**63)


def value_of(number: Any, values: Mapping[int, Any]) -> Any:
    """The number with these values for its symbols. It keeps its kind, which Python's `min` might not."""
    if not isinstance(number, Number):
        return number
    value = substitute(number, values)
    return value if isinstance(value, Number) else kind_of(number)(value)


class NumberWriter:
    def __init__(self, sizes: Mapping[str, Number], examples: Mapping[str, int]) -> None:
        self.table: list[dict[str, Any]] = [{"size": name, "example": examples[name]} for name in sizes]
        self._written = {each.serial: {"number": at} for at, each in enumerate(sizes.values())}
        self._held: list[Number] = []  # an expression keeps its serial number only while it lives

    def write(self, number: Any) -> Any:
        if not isinstance(number, Number):
            number = number.item() if isinstance(number, np.generic) else number
            return write_float(number) if isinstance(number, float) else number
        if number.serial not in self._written:
            self._written[number.serial] = self._entry_for(number)
            self._held.append(number)
        return self._written[number.serial]

    def _entry_for(self, number: Number) -> Any:
        if not number.operands:
            require(number.operation == "register", f"the number {number!r} comes from outside the model")
            return self._add({"register": kind_of(number).__name__})
        if number.terms is None:
            return self._compute(number.operation.rstrip("_"), *map(self.write, number.operands))
        products = [
            reduce(lambda a, b: self._compute("mul", a, b), map(self.write, factors_of(term)), coefficient)
            for term, coefficient in number.terms.items()
        ]
        return reduce(lambda a, b: self._compute("add", a, b), products)

    def _compute(self, name: str, *operands: Any) -> Any:
        if name == "mul" and type(operands[0]) is int and operands[0] == 1 and not self._is_bool(operands[1]):
            return operands[1]
        return self._add({"do": name, "operands": list(operands)})

    def _is_bool(self, written: Any) -> bool:
        """Whether it may be, and so needs the product that makes an integer of it."""
        entry = self.table[written["number"]]
        truths = ("not", "lt", "le", "eq", "and", "or", "xor")
        return entry.get("register") == "bool" or entry.get("do") in truths

    def _add(self, entry: dict[str, Any]) -> dict[str, int]:
        self.table.append(entry)
        return {"number": len(self.table) - 1}


class NumberReader:
    def __init__(self, table: Any) -> None:
        self.sizes: dict[str, Number] = {}
        self.examples: dict[str, int] = {}
        self._entries: list[Any] = []
        self._leaves: list[int] = []  # of each entry, written out as a tree
        for entry in typed(table, list):
            number, leaves = self._read_entry(typed(entry, dict))
            self._entries.append(number)
            self._leaves.append(leaves)

    def _read_entry(self, entry: dict[str, Any]) -> tuple[Any, int]:
        if "size" in entry:
            name = typed(record(entry, ["size", "example"])["size"], str)
            require(name and name not in self.sizes, f"a size can't have the name {shown(name)}")
            self.sizes[name], self.examples[name] = symbol("size", int, name), self.integer(entry["example"])
            return self.sizes[name], 1
        if "register" in entry:
            return symbol("register", chosen(_KINDS, record(entry, ["register"])["register"], "kind")), 1
        name, given = record(entry, ["do", "operands"])["do"], typed(entry["operands"], list)
        operation, operands = chosen(_OPERATIONS, name, "arithmetic"), list(map(self.read, given))
        require(len(operands) == 1 + (name in _BINARY), f"`{name}` doesn't take {len(operands)} operands")
        if name in ("pow", "lshift") and float not in map(kind_of, operands):
            exponent = operands[1]
            is_root = name == "pow" and type(exponent) is int and exponent < 0
            require(is_root or "register" in sorts_in(exponent), f"`{name}` of sizes has no upper limit")
        leaves = sum(self._leaves[each["number"]] if _is_reference(each) else 1 for each in given)
        require(leaves <= MOST_LEAVES, f"a number has more than {MOST_LEAVES:,} parts")
        number = compute(operation, *operands)
        if isinstance(number, int):
            terms = terms_of(number)
            require(len(terms) <= MOST_TERMS, f"a number has more than {MOST_TERMS} terms")
            require(all(each in _INT64 for each in terms.values()), "a number needs more than 64 bits")
        require(isinstance(number, int | float), f"`{name}` gives no real number")
        return number, leaves

    def read(self, value: Any) -> Any:
        if _is_reference(value):
            return item(self._entries, record(value, ["number"])["number"], "earlier number")
        if type(value) is dict:
            return read_float(value)
        return value if type(value) is bool else self.integer(value)

    def integer(self, value: Any) -> int:
        require(typed(value, int) in _INT64, f"{shown(value)} needs more than 64 bits")
        return value

    def size(self, value: Any) -> Any:
        """An integer that is known once the named sizes are."""
        number = self.read(value)
        require(kind_of(number) is int and sorts_in(number) <= {"size"}, f"{shown(value)} isn't a size")
        return number


def _is_reference(value: Any) -> bool:
    return type(value) is dict and "number" in value
