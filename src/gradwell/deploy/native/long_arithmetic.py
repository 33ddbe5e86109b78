"""The 64-bit arithmetic that a Cortex-M has no instructions for, in the kernel language.

Every function takes and gives bits as uint64, and has the same three parameters, of which it may ignore two.
Floats round to nearest, ties to even, and keep their subnormals, so results are those of any other machine.
Inside, a finite magnitude is `mantissa * 2**exponent`, and a mantissa's last bit is set if any were lost.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from gradwell.compiler.language import Buffer
from gradwell.compiler.types import int64, uint32, uint64
from gradwell.runtime.kernel import kernel

Operation: TypeAlias = Callable[[int, int, int], int]

LESS, EQUAL, GREATER, UNORDERED = 1, 2, 4, 8


class _Format(NamedTuple):
    bits: int
    fraction_bits: int
    bias: int
    infinity: int


_SINGLE, _DOUBLE = _Format(32, 23, 127, 0xFF << 23), _Format(64, 52, 1023, 0x7FF << 52)
_INFINITY, _NAN = _DOUBLE.infinity, _DOUBLE.infinity | 1 << 51
_LOW = (1 << 32) - 1


def _split(bits: int, format: _Format = _DOUBLE) -> tuple[int, int]:
    """The sign, as 0 or 1, and the bits of the magnitude."""
    return bits >> format.bits - 1, bits & (1 << format.bits - 1) - 1


def _unpacked(magnitude: int, format: _Format = _DOUBLE) -> tuple[int, int]:
    above_subnormal = max(magnitude >> format.fraction_bits, 1) - 1
    exponent = int64(above_subnormal) + 1 - format.bias - format.fraction_bits
    return magnitude - (above_subnormal << format.fraction_bits), exponent


def _normalized(mantissa: int, exponent: int) -> tuple[int, int]:
    """With the mantissa's top bit set, unless it is zero."""
    step = 32
    while step > 0:
        if mantissa >> uint64(64 - step) == 0:
            mantissa, exponent = mantissa << uint64(step), exponent - step
        step >>= 1
    return mantissa, exponent


def _shifted_down(mantissa: int, count: int) -> int:
    kept = mantissa >> uint64(count)
    return kept | uint64(kept << uint64(count) != mantissa)


def _packed(mantissa: int, exponent: int, format: _Format = _DOUBLE) -> int:
    mantissa, exponent = _normalized(mantissa, exponent)
    biased = min(exponent + 63 + format.bias, 2 * format.bias + 1) if mantissa != 0 else 0
    with_two_spare = _shifted_down(mantissa, 61 - format.fraction_bits + max(1 - biased, 0))
    rounded = (with_two_spare + 1 + (with_two_spare >> 2 & 1)) >> 2
    # The leading bit adds the last one to the exponent, and so does a carry out of the rounding.
    return min((uint64(max(biased - 1, 0)) << format.fraction_bits) + rounded, format.infinity)


def add(a: int, b: int, subtract: int) -> int:
    b ^= subtract << 63
    if a << 1 < b << 1:
        a, b = b, a
    (sign, larger), (other_sign, smaller) = _split(a), _split(b)
    if larger >= _INFINITY:
        return uint64(_NAN) if larger > _INFINITY or (smaller == larger and sign != other_sign) else a
    (x, exponent), (y, lower) = _unpacked(larger), _unpacked(smaller)
    x, y = x << 9, _shifted_down(y << 9, exponent - lower)
    total = x + y if sign == other_sign else x - y
    return (sign if total != 0 else sign & other_sign) << 63 | _packed(total, exponent - 9)


def multiply(a: int, b: int, _: int) -> int:
    sign, a, b = (a ^ b) >> 63 << 63, _split(a)[1], _split(b)[1]
    if max(a, b) >= _INFINITY:
        return uint64(_NAN) if max(a, b) > _INFINITY or min(a, b) == 0 else sign | _INFINITY
    (x, first), (y, second) = _normalized(*_unpacked(a)), _normalized(*_unpacked(b))
    low = (x & _LOW) * (y & _LOW)
    cross = (x >> 32) * (y & _LOW) + (low >> 32)
    middle = (x & _LOW) * (y >> 32) + (cross & _LOW)
    high = (x >> 32) * (y >> 32) + (cross >> 32) + (middle >> 32)
    return sign | _packed(high | uint64((low | middle) & _LOW != 0), first + second + 64)


def divide(a: int, b: int, _: int) -> int:
    sign, a, b = (a ^ b) >> 63 << 63, _split(a)[1], _split(b)[1]
    if max(a, b) > _INFINITY or min(a, b) == _INFINITY or max(a, b) == 0:
        return uint64(_NAN)
    if a == _INFINITY or b == 0:
        return sign | _INFINITY
    if b == _INFINITY:
        return sign
    (x, first), (y, second) = _normalized(*_unpacked(a)), _normalized(*_unpacked(b))
    left, divisor, digits = x >> 1, y >> 1, uint64(0)
    for _digit in range(58):
        fits = left >= divisor
        left, digits = (left - divisor if fits else left) << 1, digits << 1 | uint64(fits)
    return sign | _packed(digits | uint64(left != 0), first - second - 57)


def square_root(a: int, _b: int, _: int) -> int:
    if a << 1 == 0 or a == _INFINITY:
        return a
    if a > _INFINITY:
        return uint64(_NAN)
    x, exponent = _normalized(*_unpacked(a))
    x, exponent = x >> uint64(exponent & 1), exponent + (exponent & 1)
    left, root = uint64(0), uint64(0)
    for _digit in range(58):
        left, x, trial = left << 2 | x >> 62, x << 2, root << 2 | 1
        fits = left >= trial
        left, root = left - trial if fits else left, root << 1 | uint64(fits)
    return _packed(root | uint64(left != 0), (exponent >> 1) - 26)


def compare(a: int, b: int, wanted: int) -> int:
    """Whether the order of two doubles is among those `wanted`, such as `LESS | EQUAL`."""
    x, y = [-int64(size) if sign != 0 else int64(size) for sign, size in (_split(a), _split(b))]
    order = UNORDERED if max(abs(x), abs(y)) > _INFINITY else LESS if x < y else EQUAL if x == y else GREATER
    return uint64(uint64(order) & wanted != 0)


def _converted(bits: int, source: _Format, result: _Format) -> int:
    sign, size = _split(bits, source)
    if size >= source.infinity:
        size = result.infinity | uint64(size > source.infinity) << result.fraction_bits - 1
    else:
        size = _packed(*_unpacked(size, source), result)
    return sign << result.bits - 1 | size


def single_to_double(a: int, _b: int, _: int) -> int:
    return _converted(a, _SINGLE, _DOUBLE)


def double_to_single(a: int, _b: int, _: int) -> int:
    return _converted(a, _DOUBLE, _SINGLE)


def _negated_if(sign: int, value: int) -> int:
    return 0 - value if sign != 0 else value


def _from_integer(value: int, is_signed: int, format: _Format) -> int:
    sign = value >> 63 & is_signed
    return sign << format.bits - 1 | _packed(_negated_if(sign, value), 0, format)


def integer_to_single(a: int, _b: int, is_signed: int) -> int:
    return _from_integer(a, is_signed, _SINGLE)


def integer_to_double(a: int, _b: int, is_signed: int) -> int:
    return _from_integer(a, is_signed, _DOUBLE)


def _to_integer(bits: int, format: _Format) -> int:
    """Towards zero. A float that doesn't fit gives some integer."""
    sign, size = _split(bits, format)
    mantissa, exponent = _unpacked(size, format)
    return _negated_if(sign, mantissa << uint64(exponent) if exponent > 0 else mantissa >> uint64(-exponent))


def single_to_integer(a: int, _b: int, _: int) -> int:
    return _to_integer(a, _SINGLE)


def double_to_integer(a: int, _b: int, _: int) -> int:
    return _to_integer(a, _DOUBLE)


def quotient(a: int, b: int, is_signed: int) -> int:
    """Of two integers, towards zero."""
    first, second = a >> 63 & is_signed, b >> 63 & is_signed
    a, b = _negated_if(first, a), _negated_if(second, b)
    if (a | b) >> 32 == 0:  # sizes and indices all fit the processor's own division
        a = uint64(uint32(a) // uint32(b))
    else:
        left = uint64(0)
        for _digit in range(64):
            left = left << 1 | a >> 63
            fits = left >= b
            left, a = left - b if fits else left, a << 1 | uint64(fits)
    return _negated_if(first ^ second, a)


@kernel
def in_place(words: Buffer, operation: Operation) -> None:
    """`words` has the three operands, and gets the result in place of the first."""
    words[0] = operation(words[0], words[1], words[2])
