"""The routines that LLVM's code calls unasked, which a C library or a compiler's run time would supply."""

import struct

from gradwell.compiler.backend.processor import raw_function
from gradwell.deploy.native.machines import Machine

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


def routines_for(machine: Machine) -> str:
    """Their LLVM text, which is empty for most machines."""
    if machine.system == "windows":
        name, code = ("___chkstk_ms", _PROBE_X86) if machine.is_x86 else ("__chkstk", _PROBE_ARM)
        return raw_function(f"void @{name}()", code)
    return _WIDE_PRODUCT if machine.system == "wasm" else ""
