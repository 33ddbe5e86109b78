"""The numbers of an interpreted kernel, which promote, round, wrap and print as a compiled kernel's do."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial, partialmethod, reduce
from typing import Any

import numpy as np

from gradwell.compiler import maths
from gradwell.compiler.frontend.arithmetic import Arithmetic
from gradwell.compiler.frontend.values import Slot, rebuild
from gradwell.compiler.language import Buffer, Number
from gradwell.compiler.messages import format_number
from gradwell.compiler.target import Target
from gradwell.compiler.types import SCALAR_TYPES, Type, int64
from gradwell.runtime.kernel import Late, kernel
from gradwell.runtime.targets import current_target

_CLASSES = {type: np.dtype(name).type for name, type in SCALAR_TYPES.items()}
_TYPES = {np.dtype(code).type: SCALAR_TYPES[np.dtype(code).name] for code in "?bhilqBHILQfd"}
_KEEP_BOOL = ("and", "or", "xor", "invert", "lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
)


@kernel
def _evaluate(function: Callable[..., Any], out: Buffer, *arguments: Number) -> None:
    out[0] = function(*arguments)


@cache
def _launch(function: Callable[..., Any], _: Target, *types: Type) -> Callable[..., None]:
    return _evaluate.prepare(function, *map(Late, types)).function


def natively(function: Callable[..., Any], result: Type, *arguments: np.generic) -> Any:
    """A function of the kernel language, compiled, so that it gives the very bits that a kernel gets."""
    out, types = np.empty(1, _CLASSES[result]), [_TYPES[type(each)] for each in arguments]
    launch = _launch(function, current_target(), result.pointer, *types)
    launch(out.ctypes.data, *[each.item() for each in arguments])
    return out[0]


def converted(number: Any, type: Type) -> Any:
    """A `Scalar` or any other number, as a NumPy scalar of this type."""
    number = number.number if isinstance(number, Scalar) else number
    if type.is_integer and not isinstance(number, np.integer):
        if isinstance(number, float | np.floating) and not -(2.0**63) <= number < 2.0**63:
            raise ValueError("NaN, infinity or a float beyond 64 bits can't become an integer")
        number = np.uint64(int(number) % 2**64)
    return _CLASSES[type](number)


@lru_cache(maxsize=4096, typed=True)
def _promoted(default_float: Type, *kinds: Any) -> Type:
    numbers = Arithmetic(None, default_float)  # type: ignore[arg-type]
    return numbers.common_type(*[Slot(each) if isinstance(each, Type) else each for each in kinds])


def common_type(default_float: Type, *numbers: Any) -> Type:
    plain = [each.number if isinstance(each, Scalar) else each for each in numbers]
    return _promoted(default_float, *[_TYPES.get(type(x), 0.0 if type(x) is float else x) for x in plain])


class Scalar:
    """Unlike a NumPy scalar, an int64 that meets a float32 gives a float32."""

    def __init__(self, number: Any, default_float: Type) -> None:
        self.number, self.default_float = number, default_float

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.number.dtype

    def __array_ufunc__(self, function: np.ufunc, _: str, *operands: Any) -> Scalar:
        common = common_type(self.default_float, *operands)
        return Scalar(function(*[converted(each, common) for each in operands]), self.default_float)

    def apply(self, name: str) -> Scalar:
        """The function of this name in `compiler.maths`, for the methods of vecs and mats."""
        return _in_floats(self.default_float, getattr(maths, name), self)

    def _operate(self, name: str, order: int, *others: Any) -> Any:
        if not all(isinstance(each, Scalar | int | float | np.generic) for each in others):
            return NotImplemented
        operands, real = (self, *others)[::order], self.default_float
        exponent = operands[1] if name == "pow" and type(operands[1]) is int else 0
        if 1 <= exponent <= 4:
            return reduce(operator.mul, [self] * exponent)
        common = common_type(real, *operands, 0.0 if name == "truediv" or exponent < 0 else False)
        common = int64 if common.is_bool and name not in _KEEP_BOOL else common
        numbers = [converted(each, common) for each in operands]
        if name == "pow" and common.is_float:
            return Scalar(natively(maths.pow, common, *numbers), real)
        if name in ("floordiv", "mod") and common.is_integer and not numbers[1]:
            raise ZeroDivisionError("integer division or modulo by zero")
        if name in ("lshift", "rshift", "pow") and numbers[1] < 0:
            raise ValueError("an integer to a negative power" if name == "pow" else "negative shift count")
        return Scalar(getattr(operator, f"__{name}__")(*numbers), real)

    def _rounded(self, function: Callable[[Any], Any]) -> Scalar:
        whole = function(self.number) if isinstance(self.number, np.floating) else self.number
        return Scalar(converted(whole, int64), self.default_float)

    __floor__, __ceil__ = partialmethod(_rounded, np.floor), partialmethod(_rounded, np.ceil)
    __trunc__, __round__ = partialmethod(_rounded, np.trunc), partialmethod(_rounded, np.rint)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self._operate("floordiv", 1, other), self._operate("mod", 1, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return self._operate("floordiv", -1, other), self._operate("mod", -1, other)

    def __bool__(self) -> bool:
        return bool(self.number)

    def __index__(self) -> int:
        return operator.index(self.number.item()) + 0

    def __int__(self) -> int:
        return int(converted(self, int64))

    def __float__(self) -> float:
        return float(self.number)

    def __format__(self, spec: str) -> str:
        return format_number(self.number.item(), self.number.dtype.name, spec)

    def __repr__(self) -> str:
        return format(self)


for _name in (*_ARITHMETIC, *_KEEP_BOOL, "neg", "pos", "abs"):
    setattr(Scalar, f"__{_name}__", partialmethod(Scalar._operate, _name, 1))
for _name in _ARITHMETIC:
    setattr(Scalar, f"__r{_name}__", partialmethod(Scalar._operate, _name, -1))


def _in_floats(real: Type, function: Callable[..., Any], *values: Any) -> Scalar:
    common = common_type(real, *values, 0.0)
    return Scalar(natively(function, common, *[converted(each, common) for each in values]), real)


def cast(real: Type, value: Any, types: Any) -> Any:
    """A number or a sequence with the types that `expression_types.py` has found for it."""
    if isinstance(types, str):
        type = SCALAR_TYPES[types]
        is_done = isinstance(value, Scalar) and value.number.__class__ is _CLASSES[type]
        return value if is_done else Scalar(converted(value, type), real)
    if types and isinstance(value, tuple | list):
        return rebuild(value, [cast(real, *each) for each in zip(value, types, strict=True)])
    return value


def numeric_functions(real: Type) -> dict[Any, Callable[..., Any]]:
    """What stands for each built-in and `math` function that would otherwise leave the kernel's types."""

    def typed(plain: Callable[..., Any], compute: Callable[..., Any]) -> Callable[..., Any]:
        def call(*values: Any) -> Any:
            if not any(isinstance(each, Scalar) for each in values):
                with suppress(ValueError, OverflowError):
                    return plain(*values)
            return compute(*values)

        return call

    def extreme(pick: Callable[..., Any], *values: Any) -> Any:
        items = list(values[0] if len(values) == 1 else values)
        if not any(isinstance(each, Scalar) for each in items):
            return pick(items)
        return Scalar(pick(converted(each, common_type(real, *items)) for each in items), real)

    computed: dict[Any, Callable[..., Any]] = {
        **{
            plain: partial(_in_floats, real, compiled)
            for plain, compiled in maths.MATH_MODULE.items()
            if plain not in (math.isfinite, math.isinf, math.isnan)
        },
        math.modf: lambda x: tuple(Scalar(part, real) for part in np.modf((x * 1.0).number)),
        int: lambda x: Scalar(converted(x, int64), real),
        float: lambda x: x * 1.0,
    }
    return {
        **{plain: typed(plain, compute) for plain, compute in computed.items()},
        **{pick: partial(extreme, pick) for pick in (min, max)},
    }
