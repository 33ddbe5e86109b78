"""Python's arithmetic on typed values: promotion, and the IR for each operator."""

from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, known
from gradwell.compiler.errors import Unsupported
from gradwell.compiler.frontend.values import (
    Array,
    Chosen,
    Loop,
    Slot,
    Survey,
    is_number,
    kind_of,
    require_data,
)
from gradwell.compiler.ir import Value
from gradwell.compiler.small import Small
from gradwell.compiler.types import Type, boolean, int64, promote

_BITWISE = {"and", "or", "xor", "shl", "shr", "not"}
_KEEP_BOOL = {"and", "or", "xor", "not", "min", "max", "minimum", "maximum", *ir.COMPARISONS}
_WRAPPING = {"add", "sub", "mul", "fma", "and", "or", "xor"}  # the low bits of the operands are enough
_NEED_FLOAT = {"div", "sqrt", "copysign", "floor", "ceil", "trunc", "round"}


def _unmixed_type(operands: tuple[Any, ...]) -> Type | None:
    """The usual case, quickly: values of one type, or int64 values and Python ints."""
    found = None
    for operand in operands:
        if type(operand) is int:
            each = int64
        elif isinstance(operand, Value):
            each = operand.type
        else:
            return None
        if found is not None and each is not found:
            return None
        found = each
    return found


def _repair_for(value: Any) -> str:
    """What to do with a value that stands where a number must."""
    if isinstance(value, Small):
        return "Use a component, or a method: `v.exp()`, `v.int()`, `v.minimum(w)`, `v.norm()`."
    if isinstance(value, tuple | list):
        return "Use an item, unpack it with `*`, or make it a `gw.vec`. Its length is fixed at compile time."
    if isinstance(value, Array | Chosen):
        return "Use an element such as `t[i]`, `t[()]` if it is 0-d, or a size such as `len(t)`."
    return "Compute with single real numbers."


class Arithmetic:
    """Operands are IR values, or Python numbers, which take the type of the value that they meet."""

    def __init__(self, builder: Builder, default_float: Type) -> None:
        self.builder = builder
        self.default_float = default_float
        # In a user's own code, what is an error in Python is checked for. Library kernels don't pay for that.
        self.is_strict = False
        self.counters: set[Value] = set()  # indices known not to be negative, which need no wrapping
        self.survey: Survey | None = None

    def common_type(self, *operands: Any) -> Type:
        return _unmixed_type(operands) or self._promoted_type(operands)

    def _promoted_type(self, operands: tuple[Any, ...]) -> Type:
        for operand in operands:
            if not is_number(operand):
                raise Unsupported(f"expected a number, but got {kind_of(operand)}.", _repair_for(operand))
        typed = [operand.type for operand in operands if isinstance(operand, Value | Slot)]
        if any(each.pointee for each in typed):
            if len(set(typed)) > 1:
                raise Unsupported(f"points to {' on one path and '.join(str(t.pointee) for t in typed)}")
            return typed[0]
        widths = {each.lanes for each in typed} - {1}
        if len(widths) > 1:
            raise Unsupported(f"vectors of {sorted(widths)} lanes can't be combined.")
        result = boolean
        for each in typed:
            result = promote(result, each)
        for operand in operands:
            if isinstance(operand, float) and not result.is_float:
                result = self.default_float
            elif type(operand) is int and (result.is_bool or not result.lowest <= operand <= result.highest):
                result = promote(result, int64)
        return result.with_lanes(max(widths, default=1))

    def convert(self, operand: Any, type: Type) -> Value:
        if isinstance(operand, Value):
            return operand if operand.type is type else self.builder.cast(operand, type)
        self.common_type(operand)
        try:
            return self.builder.constant(operand, type)
        except (OverflowError, ValueError):
            raise Unsupported(f"{operand} can't be converted to {type}.") from None

    def value(self, operand: Any) -> Value:
        return self.convert(operand, self.common_type(operand))

    def check_fits_integer(self, operand: Any) -> None:
        if self.is_strict and self.common_type(operand).is_float:
            fits = self.operate(
                "and", self.operate("le", -(2.0**63), operand), self.operate("lt", operand, 2.0**63)
            )
            self.check_lanes(
                fits, "ValueError", "NaN, infinity or a float beyond 64 bits can't become an integer"
            )

    def as_float(self, *operands: Any) -> list[Value]:
        type = self.common_type(*operands, 0.0)
        return [self.convert(operand, type) for operand in operands]

    def index(self, operand: Any, what: str = "an index") -> Value:
        type = self.common_type(operand)
        if type.is_float:
            raise Unsupported(
                f"{what} must be an integer, and this is {type}.", "Convert it with `int(...)`."
            )
        if isinstance(operand, int) and not int64.lowest <= operand <= int64.highest:
            raise Unsupported(f"{what} must fit in 64 bits, and this is {operand}.", "Use a smaller integer.")
        return self.convert(operand, int64.with_lanes(type.lanes))

    def truth(self, operand: Any) -> Value | bool:
        if type(operand) is bool:
            return operand
        if isinstance(operand, Array | Chosen | Loop):
            what = "a range" if isinstance(operand, Loop) else "a whole tensor"
            raise Unsupported(f"{what} is neither true nor false.", "Test an element, a size, or `is None`.")
        if isinstance(operand, Small):
            raise Unsupported(f"a {kind_of(operand)} is neither true nor false.", "Use `.any()` or `.all()`.")
        if not isinstance(operand, Value):
            require_data(operand)
            return bool(operand)
        truth = self.builder.cast(operand, boolean.with_lanes(operand.type.lanes))
        return truth if known(truth) is None else known(truth)

    def operate(self, operation: str, *operands: Any) -> Value:
        """One operation of the IR, on operands brought to their common type."""
        type = self.common_type(*operands, 0.0) if operation in _NEED_FLOAT else self.common_type(*operands)
        if type.is_float and operation in _BITWISE:
            raise Unsupported(
                f"a bitwise operator needs integers, and this is {type}.", "Convert it with `int(...)`."
            )
        if type.is_bool and operation not in _KEEP_BOOL:
            type = int64.with_lanes(type.lanes)
        if type.is_integer and operation not in _WRAPPING:
            for operand in operands:
                if isinstance(operand, int) and not type.lowest <= operand <= type.highest:
                    raise Unsupported(
                        f"{operand} doesn't fit in {type.scalar}.", "Use a float, or a smaller integer."
                    )
        values = [self.convert(operand, type) for operand in operands]
        if operation in ("floordiv", "mod") and not known(values[1]):
            is_divisor = self.operate("ne", values[1], 0)
            self.check_lanes(is_divisor, "ZeroDivisionError", "integer division or modulo by zero")
        if operation in ("shl", "shr") and self.is_strict and type.kind == "int":
            self.check_lanes(self.operate("le", 0, values[1]), "ValueError", "negative shift count")
        if operation == "fma" and not type.is_float:
            return self.operate("add", self.operate("mul", *values[:2]), values[2])
        result = self.builder.compute(operation, *values)
        if operation in ("add", "mul") and type is int64 and all(map(self.is_counter, values)):
            self.counters.add(result)
        return result

    def is_counter(self, value: Value) -> bool:
        number = known(value)
        return value in self.counters if number is None else number >= 0

    def select(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        condition = self.truth(condition)
        type = self.common_type(if_true, if_false)
        if isinstance(condition, bool):
            return self.convert(if_true if condition else if_false, type)
        type = type.with_lanes(self.common_type(condition, Slot(type)).lanes)
        return self.builder.compute(
            "select", condition, self.convert(if_true, type), self.convert(if_false, type)
        )

    def check_lanes(self, condition: Value, exception: str, message: str) -> None:
        """A check that may be of an explicit vector, and must then hold in every lane."""
        if condition.type.is_vector:
            condition = self.operate("not", self.builder.any(self.operate("not", condition)))
        self.check(condition, exception, message)

    def check(self, condition: Any, exception: str, message: str, *values: Any) -> None:
        condition = self.value(condition)
        if not known(condition):
            integers = tuple(self.index(value, "a value in an error message") for value in values)
            self.builder.check(condition, exception, message, integers)
