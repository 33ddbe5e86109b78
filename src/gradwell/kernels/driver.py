"""The driver: the kernel that runs a whole graph, by calling the other kernels as a table says.

The table is data, so a new graph, or a new size of one, needs no machine code for its driver. An instruction
is four int64 words: its operation, a target and two sources, which are registers unless noted. A register
holds an address, an integer, a bool or the bits of a float64. Register 0 is zero, and register 1 is the
position in the table: where to start, and afterwards where the driver stopped or a kernel failed.
"""

from typing import Any, NoReturn

from gradwell.compiler.language import Buffer, bitcast, call, scratch
from gradwell.compiler.types import float64, int64
from gradwell.runtime.kernel import Kernel
from gradwell.runtime.stub import MAX_SLOTS

ZERO, POSITION = 0, 1
WORDS = 4

STOP = 0
# A kernel's address less a register, the number of its slots, and that register. For each slot there follow
# a register and what to add to it.
CALL = 1
JUMP_UNLESS = 2  # a position, and the condition
OFFSET = 3  # the first source plus a constant
LOAD, LOAD_BYTE, STORE = 4, 5, 6  # the first source is an address; a store's target is its value
ADVANCE = 7  # an address plus an integer. It can't fail: with a tag, as on Android, an address is any int64
# The driver stops at an operation that it can't do as Python would, such as a division by zero.
ON_INTEGERS = dict(
    zip(("add", "mul", "floordiv", "mod", "min", "max", "lt", "le", "eq", "float"), range(8, 18))
)
ON_FLOATS = dict(zip(("add", "sub", "mul", "truediv", "lt", "le", "eq"), range(18, 25)))

_SAFE = 2.0**62


def _on_integers(operation: int, a: int, b: int) -> tuple[int, bool]:
    if operation == ON_INTEGERS["add"]:
        return a + b, abs(float64(a) + float64(b)) < _SAFE
    if operation == ON_INTEGERS["mul"]:
        return a * b, abs(float64(a) * float64(b)) < _SAFE
    if operation <= ON_INTEGERS["mod"]:
        quotient = a // (b if b != 0 else 1)
        is_right = b > 0 or (b < 0 and a > int64.lowest)
        return quotient if operation == ON_INTEGERS["floordiv"] else a - quotient * b, is_right
    if operation <= ON_INTEGERS["max"]:
        return min(a, b) if operation == ON_INTEGERS["min"] else max(a, b), True
    if operation == ON_INTEGERS["float"]:
        return bitcast(float64(a), int64), True
    return _compare(operation - ON_INTEGERS["lt"], a, b), True


def _on_floats(operation: int, a: float, b: float) -> tuple[int, bool]:
    if operation >= ON_FLOATS["lt"]:
        return _compare(operation - ON_FLOATS["lt"], a, b), True
    if operation == ON_FLOATS["truediv"]:
        return bitcast(a / b, int64), b != 0
    result = a * b if operation == ON_FLOATS["mul"] else a + b if operation == ON_FLOATS["add"] else a - b
    return bitcast(result, int64), True


def _compare(which: int, a: float, b: float) -> int:
    return int64(a < b if which == 0 else a <= b if which == 1 else a == b)


def _drive(table: Buffer, registers: Buffer, words: Buffer, octets: Buffer, only_calls: bool) -> None:
    run_table(table, registers, scratch(int64, MAX_SLOTS), words, octets, only_calls)


def run_table(
    table: Buffer, registers: Buffer, slots: Buffer, words: Buffer, octets: Buffer, only_calls: bool
) -> None:
    """`words` and `octets` start at address 0, and so reach all of memory."""
    at = registers[POSITION]
    while True:
        registers[POSITION] = at
        operation, target, first, second = table[at], table[at + 1], table[at + 2], table[at + 3]
        at += WORDS
        if operation == CALL:
            for slot in range(first):
                slots[slot] = registers[table[at + 2 * slot]] + table[at + 2 * slot + 1]
            at += 2 * first
            call(target + registers[second], slots)
        elif only_calls or operation == STOP:
            break
        elif operation == JUMP_UNLESS:
            at = at if registers[first] != 0 else target
        elif operation == OFFSET:
            registers[target] = registers[first] + second
        elif operation == ADVANCE:
            registers[target] = registers[first] + registers[second]
        elif operation == LOAD:
            registers[target] = words[registers[first] >> 3]
        elif operation == LOAD_BYTE:
            registers[target] = int64(octets[registers[first]] != 0)
        elif operation == STORE:
            words[registers[first] >> 3] = registers[target]
        else:
            a, b = registers[first], registers[second]
            if operation >= ON_FLOATS["add"]:
                result, is_right = _on_floats(operation, bitcast(a, float64), bitcast(b, float64))
            else:
                result, is_right = _on_integers(operation, a, b)
            if not is_right:
                break
            registers[target] = result


class KernelFailed(Exception):
    """Has the status and the error record, which only the kernel that failed can explain."""


class _Driver(Kernel):
    def _raise(self, failures: Any, status: int, check: int, *values: int) -> NoReturn:
        raise KernelFailed(status, check, *values)


drive = _Driver(_drive, is_users=True)  # like a user's kernel it may loop for ever, so it looks for Ctrl-C
