"""float16 and bfloat16 to and from float32. Integer arithmetic does it, which every target has.

Both are kept in memory as 16-bit integers. Narrowing rounds to the nearest value, and a tie to the even one.
"""

from gradwell.compiler.language import Number, bitcast, select
from gradwell.compiler.types import float32, int32, uint16, uint32

_INFINITY = 0x7F800000  # these four are the bits of float32 values
_FLOAT16_OVERFLOW = 0x47800000  # 2**16
_FLOAT16_NORMAL = 0x38800000  # 2**-14
_ONE_HALF = 0x3F000000
_REBIAS = (127 - 15) << 23


def from_bfloat16(bits: Number) -> Number:
    return bitcast(uint32(bits) << 16, float32)


def to_bfloat16(value: Number) -> Number:
    bits = bitcast(float32(value), uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return uint16(select((bits & 0x7FFFFFFF) > _INFINITY, 0x7FC0, rounded))


def from_float16(bits: Number) -> Number:
    magnitude = uint32(bits) & 0x7FFF
    normal = (magnitude << 13) + _REBIAS
    subnormal = bitcast(float32(int32(magnitude)) * 2.0**-24, uint32)
    wide = select(magnitude < 0x400, subnormal, select(magnitude >= 0x7C00, normal + _REBIAS, normal))
    return bitcast(wide | ((uint32(bits) & 0x8000) << 16), float32)


def to_float16(value: Number) -> Number:
    bits = bitcast(float32(value), uint32)
    magnitude = bits & 0x7FFFFFFF
    normal = (magnitude - _REBIAS + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    # Floats just above one half are 2**-24 apart, as float16's subnormals are, so the addition rounds.
    subnormal = bitcast(bitcast(magnitude, float32) + 0.5, uint32) - _ONE_HALF
    finite = select(magnitude < _FLOAT16_NORMAL, subnormal, normal)
    narrow = select(magnitude > _INFINITY, 0x7E00, select(magnitude >= _FLOAT16_OVERFLOW, 0x7C00, finite))
    return uint16(narrow | ((bits >> 16) & 0x8000))


# By the name of the dtype: the function that reads it, and the one that writes it.
CODECS = {"float16": (from_float16, to_float16), "bfloat16": (from_bfloat16, to_bfloat16)}
