"""Random numbers from Philox4x32-10: Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3".

Philox turns a counter and a key into four 32-bit words, and keeps no state. Here the key is the seed. One
half of the counter is the number of the draw, and the other is a position in the tensor, so that no element
depends on who computes it. The two constants below are part of the stream: changing one changes what a seed
gives.
"""

import math
from collections.abc import Callable
from typing import Any

from gradwell.compiler import maths
from gradwell.compiler.language import Buffer, Number, lanes, parallel, scratch, tasks, unroll
from gradwell.compiler.types import Type, float32, int32, int64, uint32, uint64
from gradwell.kernels.elementwise import Strided, Uniform
from gradwell.kernels.vectors import ceil_div
from gradwell.runtime.kernel import kernel

_GROUP = 64  # so many counters give their first words side by side, then their second words, and so on
_BLOCK = 1024  # elements in a task

_LOW_HALF = 0xFFFFFFFF


def philox(counter: tuple[Number, ...], key: tuple[Number, Number]) -> tuple[Number, ...]:
    """Four words from four and two. Each is held in 64 bits, where vectors can multiply it in one step."""
    a, b, c, d = counter
    for turn in unroll(10):
        first, second = (a & _LOW_HALF) * 0xD2511F53, (c & _LOW_HALF) * 0xCD9E8D57
        a, b = second >> 32 ^ b ^ key[0] + turn * 0x9E3779B9, second
        c, d = first >> 32 ^ d ^ key[1] + turn * 0xBB67AE85, first
    return uint32(a), uint32(b), uint32(c), uint32(d)


@kernel
def sample(
    function: Callable[..., Any],
    words: int,
    ticket: Buffer,
    inputs: tuple[Strided | Uniform, ...],
    outputs: tuple[Buffer, ...],
    size: int,
) -> None:
    """Each element is a function of one or two random words, as one integer, and of the inputs' elements."""
    seed, draw = uint64(ticket[0]), uint64(ticket[1])
    for block in tasks(ceil_div(size, _BLOCK), cost=3 * words * _BLOCK):
        start = block * _BLOCK
        count = min(_BLOCK, size - start)
        bits = scratch(uint32, words * _BLOCK)
        for word in range(words):
            for group in range(0, count, 4 * _GROUP):
                first = word * _BLOCK + group
                for lane in lanes(min(_GROUP, count - group), vectors=2):
                    position = uint64((start * words + first) // 4 + lane)
                    four = philox((position, position >> 32, draw, draw >> 32), (seed, seed >> 32))
                    for quarter in unroll(4):
                        bits[first + quarter * _GROUP + lane] = four[quarter]
        for i in lanes(count):
            random = bits[i] if words == 1 else uint64(bits[i]) << 32 | uint64(bits[_BLOCK + i])
            results = function(random, outputs[0].dtype, *[each.read((start + i,)) for each in inputs])
            for output, result in zip(outputs, results if len(outputs) > 1 else (results,)):
                output[start + i] = result


def fraction(random: Number, real: Type) -> Number:
    """Uniform from 0 up to but without 1, on the finest even grid that the type has there."""
    if real is float32:
        return real(int32(random >> 8)) * 2.0**-24
    return real(int64(random >> 11)) * 2.0**-53


def standard_normal(random: Number, real: Type) -> Number:
    """The normal quantile at the middle of a cell of that grid, which is never 0 or 1."""
    cell = 2.0**-24 if real is float32 else 2.0**-53
    return math.sqrt(2) * maths.erfinv(2 * fraction(random, real) - 1 + cell)


def below(random: Number, bound: Number) -> Number:
    """An integer under a 64-bit bound: the high half of the product of the two."""
    high, low, bound_high, bound_low = random >> 32, random & _LOW_HALF, bound >> 32, bound & _LOW_HALF
    middle = high * bound_low + (low * bound_low >> 32)
    return high * bound_high + (middle >> 32) + (low * bound_high + (middle & _LOW_HALF) >> 32)


@kernel
def permutation(random: Buffer, out: Buffer, size: int) -> None:
    """Fisher and Yates's shuffle, from 64 random bits for each element."""
    for i in range(size):
        other = int64(below(uint64(random[i]), uint64(i + 1)))
        out[i] = out[other]
        out[other] = i


@kernel
def pick(running: Buffer, points: Buffer, out: Buffer, rows: int, choices: int, samples: int) -> None:
    """For each fraction of a row's total, the first choice whose running sum is above it."""
    for row, column in parallel(rows, samples):
        sums = running + row * choices
        goal = points[row * samples + column] * sums[choices - 1]
        low, high = 0, choices - 1
        while low < high:
            middle = (low + high) // 2
            if sums[middle] > goal:
                high = middle
            else:
                low = middle + 1
        out[row * samples + column] = low


@kernel
def count_draw(state: Buffer) -> None:
    state[1] = state[1] + 1
