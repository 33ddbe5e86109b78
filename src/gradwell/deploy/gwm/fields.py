"""Reading JSON that nobody has vouched for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from gradwell.compiler.errors import KernelError

T = TypeVar("T")

# What our own checks and the shape rules raise for a graph that makes no sense.
MISTAKES = (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, AssertionError, KernelError)

_NOUNS = {int: "an integer", bool: "true or false", str: "a string", list: "a list", dict: "an object"}


class NodeError(ValueError):
    """Nodes are counted from 0, in the order in which they begin in the document."""

    def __init__(self, position: int, name: str, problem: str) -> None:
        super().__init__(f"in node {position} ({name}), {problem}")
        self.position, self.name, self.problem = position, name, problem


def explain(error: BaseException) -> str:
    return str(error).strip().removesuffix(".") + "."


@contextmanager
def at_node(position: int, name: str) -> Iterator[None]:
    try:
        yield
    except NodeError:
        raise
    except MISTAKES as error:
        raise NodeError(position, name, explain(error)) from None


def require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def shown(value: Any) -> str:
    return f"{value!r:.60}"


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise ValueError(f"expected {_NOUNS[kind]}, but found {shown(value)}")
    return value


def record(value: Any, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, Any]:
    """An object with these keys and no others, since an unknown one could change what it means."""
    if missing := [key for key in required if key not in typed(value, dict)]:
        raise ValueError(f"{missing[0]!r} is missing from {shown(value)}")
    if unknown := [key for key in typed(value, dict) if key not in required and key not in optional]:
        raise ValueError(f"the key {shown(unknown[0])} is unknown")
    return value


def item(table: Sequence[T], index: Any, noun: str) -> T:
    if not 0 <= typed(index, int) < len(table):
        raise ValueError(f"there is no {noun} {shown(index)}")
    return table[index]


def chosen(choices: Mapping[str, T], name: Any, noun: str) -> T:
    if typed(name, str) not in choices:
        raise ValueError(f"the {noun} {shown(name)} is unknown to this release")
    return choices[name]


def write_float(number: float) -> dict[str, str]:
    """JSON has no infinity and no NaN, and many of its readers can't tell 1.0 from 1."""
    return {"float": repr(float(number))}


def read_float(value: Any) -> float:
    return float(typed(record(value, ["float"])["float"], str))
