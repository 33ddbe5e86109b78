"""What a document holds, once it is parsed. Its numbers are those of `graph/symbols.py`.

Unlike the graph IR it has mutation: a node makes memories, or writes into one that is there.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradwell.core.devices import cpu
from gradwell.core.dtypes import DType
from gradwell.core.layout import Layout, strided
from gradwell.deploy.gwm.kernel_reading import SavedForm
from gradwell.deploy.gwm.numbers import value_of
from gradwell.deploy.gwm.operations import Operation
from gradwell.graph.symbols import Number

Values = Mapping[int, Any]  # of sizes and registers, by their serial numbers


@dataclass(frozen=True, eq=False)
class Shaped:
    dtype: DType
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]

    def layout(self, values: Values) -> Layout:
        shape, strides = ([value_of(n, values) for n in each] for each in (self.shape, self.strides))
        return strided(shape, strides, self.dtype, cpu)


class Memory(Shaped):
    """Its elements lie without gaps."""


@dataclass(frozen=True, eq=False)
class View(Shaped):
    memory: Memory
    offset: Any = 0  # in elements of the view's dtype
    is_detached: bool = False


class Weight(NamedTuple):
    name: str
    role: str  # "parameter", "buffer", or "constant" for one that is in no state dict
    memory: Memory
    is_trained: bool


@dataclass(frozen=True, eq=False)
class Node:
    position: int
    name: str


@dataclass(frozen=True, eq=False)
class Apply(Node):
    operation: Operation
    operands: tuple[Any, ...]  # a view, a number or None
    parameters: dict[str, Any]
    results: tuple[Memory | None, ...]
    target: View | None  # what it writes, in place of having results


@dataclass(frozen=True, eq=False)
class Launch(Node):
    form: SavedForm
    operands: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Read(Node):
    register: Number
    source: View


@dataclass(frozen=True, eq=False)
class Check(Node):
    condition: Any
    error: type[Exception]
    message: tuple[Any, ...]  # strings and numbers


class Join(NamedTuple):
    register: Number
    first: Any
    second: Any


@dataclass(frozen=True, eq=False)
class Control(Node):
    """A branch has two blocks, and a loop one."""

    condition: Any
    blocks: tuple[list[Node], ...]
    joins: tuple[Join, ...]
    written: tuple[Memory, ...]  # of those from before it


class Gap(NamedTuple):
    """The gradients of these outputs for these inputs and weights weren't saved."""

    cause: str
    sources: list[Memory]
    outputs: list[Memory]


@dataclass(frozen=True, eq=False)
class Graph:
    sizes: dict[str, Number]
    examples: dict[str, int]
    conditions: list[tuple[Any, Any]]  # each number must have this value
    inputs: dict[str, Memory]
    weights: list[Weight]
    nodes: list[Node]
    outputs: dict[str, Memory]
    returns_tuple: bool
    nesting: Any  # None if the file doesn't say
    gaps: list[Gap]


def walk(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for block in node.blocks if isinstance(node, Control) else ():
            yield from walk(block)
