"""The routines that LLVM's code calls unasked, which a C library or a compiler's run time would supply."""

import struct
from functools import cache
from typing import NamedTuple

from gradwell.compiler.backend.processor import raw_function
from gradwell.compiler.backend.writer import Writer
from gradwell.compiler.pipeline import write_function
from gradwell.compiler.target import Target
from gradwell.compiler.types import uint64
from gradwell.deploy.native import long_arithmetic as long
from gradwell.deploy.native.machines import Machine
from gradwell.runtime.kernel import Late

# Windows grows a stack through one guard page, so a function with a large frame has each page touched first.
# The frame's size is in rax, and only r10, r11 and the flags may change.
_PROBE_X86 = bytes.fromhex(
    "4989e2"  # r10 = rsp
    "4989e3 4929c3"  # r11 = rsp - rax
    "4981ea00100000"  # again: r10 -= 4096
    "4d39da 7605"  # if r10 <= r11, go to last
    "418402 ebef"  # read [r10]; go to again
    "418403 c3"  # last: read [r11]; ret
)

# Here the size is in x15, in units of 16 bytes, and only x16, x17 and the flags may change.
_PROBE_ARM = struct.pack(
    "<9I",
    0x910003F0,  # x16 = sp
    0xCB0F1211,  # x17 = x16 - 16 * x15
    0xD1400610,  # again: x16 -= 4096
    0xEB11021F,  # compare x16 with x17
    0x54000069,  # if lower or the same, go to last
    0xF940021F,  # read [x16]
    0x17FFFFFC,  # go to again
    0xF940023F,  # last: read [x17]
    0xD65F03C0,  # ret
)

# For the high half of a 64-bit product, which WebAssembly lacks. It is long multiplication in 32-bit digits.
_WIDE_PRODUCT = """
define i128 @__multi3(i128 %a, i128 %b) noinline optnone nounwind {
  %a.words = bitcast i128 %a to <2 x i64>
  %b.words = bitcast i128 %b to <2 x i64>
  %a.low = extractelement <2 x i64> %a.words, i32 0
  %a.high = extractelement <2 x i64> %a.words, i32 1
  %b.low = extractelement <2 x i64> %b.words, i32 0
  %b.high = extractelement <2 x i64> %b.words, i32 1
  %a0 = and i64 %a.low, 4294967295
  %a1 = lshr i64 %a.low, 32
  %b0 = and i64 %b.low, 4294967295
  %b1 = lshr i64 %b.low, 32
  %p00 = mul i64 %a0, %b0
  %p01 = mul i64 %a0, %b1
  %p10 = mul i64 %a1, %b0
  %p11 = mul i64 %a1, %b1
  %carry0 = lshr i64 %p00, 32
  %first = add i64 %p10, %carry0
  %digit = and i64 %first, 4294967295
  %second = add i64 %p01, %digit
  %carry1 = lshr i64 %first, 32
  %carry2 = lshr i64 %second, 32
  %carries = add i64 %carry1, %carry2
  %own = add i64 %p11, %carries
  %cross1 = mul i64 %a.high, %b.low
  %cross2 = mul i64 %a.low, %b.high
  %cross = add i64 %cross1, %cross2
  %high = add i64 %own, %cross
  %low = mul i64 %a.low, %b.low
  %half = insertelement <2 x i64> poison, i64 %low, i32 0
  %words = insertelement <2 x i64> %half, i64 %high, i32 1
  %product = bitcast <2 x i64> %words to i128
  ret i128 %product
}
"""


class _Routine(NamedTuple):
    """One of Arm's run-time ABI, which passes even floats in integer registers."""

    result: str
    operands: tuple[str, ...]
    operation: long.Operation
    flag: int = 0


_ONE, _TWO, _SHORT, _PAIR = ("i64",), ("i64", "i64"), ("i32",), "{i64, i64}"

_ON_LONG_INTEGERS = {
    "__aeabi_ldivmod": _Routine(_PAIR, _TWO, long.quotient, 1),
    "__aeabi_uldivmod": _Routine(_PAIR, _TWO, long.quotient),
    "__aeabi_l2f": _Routine("i32", _ONE, long.integer_to_single, 1),
    "__aeabi_ul2f": _Routine("i32", _ONE, long.integer_to_single),
    "__aeabi_l2d": _Routine("i64", _ONE, long.integer_to_double, 1),
    "__aeabi_ul2d": _Routine("i64", _ONE, long.integer_to_double),
    "__aeabi_f2lz": _Routine("i64", _SHORT, long.single_to_integer),
    "__aeabi_f2ulz": _Routine("i64", _SHORT, long.single_to_integer),
    "__aeabi_d2lz": _Routine("i64", _ONE, long.double_to_integer),
    "__aeabi_d2ulz": _Routine("i64", _ONE, long.double_to_integer),
}

_ON_DOUBLES = {
    "__aeabi_dadd": _Routine("i64", _TWO, long.add),
    "__aeabi_dsub": _Routine("i64", _TWO, long.add, 1),
    "__aeabi_dmul": _Routine("i64", _TWO, long.multiply),
    "__aeabi_ddiv": _Routine("i64", _TWO, long.divide),
    "__aeabi_dcmplt": _Routine("i32", _TWO, long.compare, long.LESS),
    "__aeabi_dcmple": _Routine("i32", _TWO, long.compare, long.LESS | long.EQUAL),
    "__aeabi_dcmpeq": _Routine("i32", _TWO, long.compare, long.EQUAL),
    "__aeabi_dcmpge": _Routine("i32", _TWO, long.compare, long.GREATER | long.EQUAL),
    "__aeabi_dcmpgt": _Routine("i32", _TWO, long.compare, long.GREATER),
    "__aeabi_dcmpun": _Routine("i32", _TWO, long.compare, long.UNORDERED),
    "__aeabi_f2d": _Routine("i64", _SHORT, long.single_to_double),
    "__aeabi_d2f": _Routine("i32", _ONE, long.double_to_single),
    "__aeabi_i2d": _Routine("i64", _SHORT, long.integer_to_double, 1),
    "__aeabi_ui2d": _Routine("i64", _SHORT, long.integer_to_double),
    "__aeabi_d2iz": _Routine("i32", _ONE, long.double_to_integer),
    "__aeabi_d2uiz": _Routine("i32", _ONE, long.double_to_integer),
    "sqrt": _Routine("double", ("double",), long.square_root),  # libm's, in a float register
}


def _calling_kernel(name: str, routine: _Routine) -> str:
    writer = Writer({})
    let, words, slot = writer.let, writer.stack_slot("[3 x i64]"), writer.stack_slot("i64")
    widening = {"i64": "bitcast", "double": "bitcast", "i32": "sext" if routine.flag else "zext"}
    operands = [let(f"{widening[type]} {type} %x{at} to i64") for at, type in enumerate(routine.operands)]
    for at, value in enumerate([operands[0], operands[-1], routine.flag]):
        writer.do(f"store i64 {value}, ptr {let(f'getelementptr i64, ptr {words}, i32 {at}')}")
    writer.do(f"store i64 {let(f'ptrtoint ptr {words} to i64')}, ptr {slot}")
    let(f"call i32 @long.{routine.operation.__name__}(ptr null, ptr {slot})")
    result = let(f"load i64, ptr {words}")
    if routine.result == _PAIR:
        remainder = let(f"sub i64 %x0, {let(f'mul i64 {result}, %x1')}")
        half = let(f"insertvalue {_PAIR} poison, i64 {result}, 0")
        result = let(f"insertvalue {_PAIR} {half}, i64 {remainder}, 1")
    else:
        result = let(f"{'trunc' if routine.result == 'i32' else 'bitcast'} i64 {result} to {routine.result}")
    parameters = ", ".join(f"{type} %x{at}" for at, type in enumerate(routine.operands))
    header = f"define {routine.result} @{name}({parameters}) nounwind {{"
    return "\n".join([header, *writer.entry, *writer.lines, f"  ret {routine.result} {result}", "}"])


@cache
def _arm_routines(target: Target) -> tuple[str, ...]:
    has_doubles = not any(feature.endswith("sp") for feature in target.features)
    routines = _ON_LONG_INTEGERS | ({} if has_doubles else _ON_DOUBLES)
    kernels, callers = [], [_calling_kernel(name, routine) for name, routine in routines.items()]
    for operation in dict.fromkeys(routine.operation for routine in routines.values()):
        symbol = f"long.{operation.__name__}"
        function = long.in_place.translate(Late(uint64.pointer), operation, target=target)
        kernels.append(write_function(function, symbol, target)[0].text)
        callers.append(f"declare i32 @{symbol}(ptr, ptr)")
    return *kernels, "\n".join(callers)


def routines_for(machine: Machine) -> tuple[str, ...]:
    """The text of their LLVM modules. Most machines need none."""
    match machine.system:
        case "windows":
            name, code = ("___chkstk_ms", _PROBE_X86) if machine.is_x86 else ("__chkstk", _PROBE_ARM)
            return (raw_function(f"void @{name}()", code),)
        case "wasm":
            return (_WIDE_PRODUCT,)
        case "none":
            return _arm_routines(machine.plainest)
    return ()
