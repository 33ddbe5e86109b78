"""What flows along a graph's edges, and how an operator gets it in the form that it needs.

A value is a tensor, a `Known`, a `Derived`, a list of values for a sequence, or None for an empty optional.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.dtypes import DType
from gradwell.core.shapes import Symbolic
from gradwell.core.tensor import Tensor

MOST_KNOWN = 128  # elements; anything larger is data, and no shape

Value = Any


def is_symbol(number: Any) -> bool:
    return isinstance(number, Symbolic)


@dataclass(frozen=True, eq=False)
class Known:
    """A small tensor whose elements are Python's numbers, or symbolic ones.

    A symbolic element is an integer or a truth, even where the dtype is a float.
    """

    elements: tuple[Any, ...]  # in row-major order
    shape: tuple[int, ...]
    dtype: DType

    @classmethod
    def of(cls, tensor: Tensor) -> Known:
        return cls(tuple(tensor.numpy().ravel().tolist()), tuple(tensor.shape), tensor.dtype)

    @classmethod
    def scalar(cls, element: Any, dtype: DType = dtypes.int64) -> Known:
        return cls((element,), (), dtype)

    @property
    def is_symbolic(self) -> bool:
        return any(map(is_symbol, self.elements))

    def settled(self) -> Known:
        """With the numbers of the call that is being captured, to which the graph is then limited."""
        kind = (bool, int, float)[self.dtype.category]
        elements = (kind(int(each)) if is_symbol(each) else each for each in self.elements)
        return Known(tuple(elements), self.shape, self.dtype)


@dataclass(frozen=True, eq=False)
class Derived:
    """A tensor that depends on constants and sizes alone, but in a way that symbols can't follow."""

    tensor: Tensor
    settled: Callable[[], Value]  # as for a `Known`; it gives a real tensor if that is large

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype


def as_tensor(value: Value) -> Tensor:
    if isinstance(value, Known):
        if len(value.elements) == 1:
            return ops.full(value.shape, value.elements[0], dtype=value.dtype)
        return ops.tensor(value.elements, dtype=value.dtype).view(value.shape)
    return value.tensor if isinstance(value, Derived) else value


def as_numbers(value: Value) -> list[Any]:
    """The elements, on the host. A capture refuses this for a value that depends on data."""
    value = value.settled() if isinstance(value, Derived) else value
    return list(value.elements) if isinstance(value, Known) else value.detach().flatten().tolist()


def as_number(value: Value) -> Any:
    if len(numbers := as_numbers(value)) != 1:
        raise ValueError(f"Expected one number, but got a tensor of shape {tuple(value.shape)}.")
    return numbers[0]


def as_operands(*values: Value) -> list[Any]:
    """For an elementwise operation. A lone constant is a plain number where a tensor has as many axes."""

    def is_lone(value: Value) -> bool:
        return isinstance(value, Known) and len(value.elements) == 1

    kept = max(values, key=lambda each: (len(each.shape), not is_lone(each)))
    return [each.elements[0] if is_lone(each) and each is not kept else as_tensor(each) for each in values]


def plain_number(value: Value, ndim: int) -> float | None:
    """The value as a number, if it is one constant, with no more axes than this."""
    is_lone = isinstance(value, Known) and len(value.elements) == 1 and len(value.shape) <= ndim
    return float(value.elements[0]) if is_lone and not value.is_symbolic else None


def is_same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether two shapes are equal at every size. `==` would limit the graph to this call's answer."""
    return len(a) == len(b) and all((x == y) is True for x, y in zip(a, b))


def holds(truth: Any) -> bool:
    """The answer for this call's sizes, as a condition of the graph. `bool` takes no named size to be 1."""
    return bool(int(truth))


# The annotations of an operator's inputs that it needs on the host. The numbers may be symbolic.
Ints = Annotated[list[int], as_numbers]
Int = Annotated[int, as_number]
Floats = Annotated[list[float], as_numbers]
Float = Annotated[float, as_number]
Filling = Annotated[Known, Known.of]  # and that of an attribute that is a tensor
