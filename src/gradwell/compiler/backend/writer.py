"""The spelling of LLVM text: types, constants, and one function's basic blocks."""

import itertools
import struct
from functools import cache

from gradwell.compiler import ir
from gradwell.compiler.types import Type


@cache
def llvm_type(type: Type) -> str:
    if type.is_vector:
        return f"<{type.lanes} x {llvm_type(type.scalar)}>"
    if type.is_float:
        return "float" if type.bits == 32 else "double"
    return "ptr" if type.pointee else f"i{type.bits}"


@cache
def mangled(type: Type) -> str:
    """A type as it appears in the name of an intrinsic."""
    return (f"v{type.lanes}" if type.is_vector else "") + ("f" if type.is_float else "i") + str(type.bits)


def literal(number: float | tuple[float, ...], type: Type) -> str:
    if isinstance(number, tuple):
        return "<" + ", ".join(f"{llvm_type(type.scalar)} {literal(n, type.scalar)}" for n in number) + ">"
    if type.is_vector:
        return f"splat ({llvm_type(type.scalar)} {literal(number, type.scalar)})"
    if type.pointee:
        return "null"
    return "0x" + struct.pack(">d", number).hex() if type.is_float else str(int(number))


class Writer:
    """Collects the lines of one LLVM function."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.entry: list[str] = []  # stack slots, which must come first
        self.lines: list[str] = []
        self.label = "entry"
        self.names: dict[ir.Value, str] = {}
        self.divisions: dict[tuple[str, ...], tuple[str, str]] = {}  # those made, by basic block and operands
        self._declarations = declarations
        self._numbers = itertools.count()

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def name(self, value: ir.Value) -> str:
        return literal(value.value, value.type) if isinstance(value, ir.Constant) else self.names[value]

    def typed(self, value: ir.Value) -> str:
        return f"{llvm_type(value.type)} {self.name(value)}"

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def let(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.do(f"{name} = {instruction}")
        return name

    def stack_slot(self, type: str, alignment: int = 8) -> str:
        name = self.fresh("%slot")
        self.entry.append(f"  {name} = alloca {type}, align {alignment}")
        return name

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def intrinsic(self, returns: str, name: str, *arguments: tuple[str, str]) -> str:
        """Call an LLVM intrinsic on `(type, value)` pairs."""
        self._declarations[name] = (
            f"declare {returns} @llvm.{name}({', '.join(type for type, _ in arguments)})"
        )
        call = f"call {returns} @llvm.{name}({', '.join(' '.join(pair) for pair in arguments)})"
        if returns != "void":
            return self.let(call)
        self.do(call)
        return ""
