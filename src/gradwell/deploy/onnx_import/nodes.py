"""A graph as the importer runs it. Nothing here changes after loading."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gradwell.core.dtypes import DType
from gradwell.deploy.onnx_import.values import Value


class Node(NamedTuple):
    operator: str
    label: str  # for messages
    inputs: tuple[str, ...]  # "" stands for one that is left out, as among the outputs
    outputs: tuple[str, ...]
    keywords: dict[str, Any]
    spelled_out: tuple[Node, ...] = ()  # of a recognised layer: what runs if its operator gives no result

    @property
    def subgraphs(self) -> dict[str, Graph]:
        return {name: each for name, each in self.keywords.items() if isinstance(each, Graph)}

    @property
    def reads(self) -> list[str]:
        inner = [name for graph in self.subgraphs.values() for name in graph.outer_names]
        return [name for name in (*self.inputs, *inner) if name]


class Graph:
    def __init__(
        self,
        inputs: Iterable[str],
        outputs: Iterable[str],
        nodes: Iterable[Node],
        constants: dict[str, Value],
        output_types: Iterable[tuple[tuple[int, ...], DType]],
    ) -> None:
        self.input_names, self.output_names, self.nodes = tuple(inputs), tuple(outputs), tuple(nodes)
        self.constant_values = constants
        self.output_types = tuple(output_types)  # as far as they are known, for a loop that never runs
        last_readers = {name: at for at, node in enumerate(self.nodes) for name in node.reads}
        made = dict.fromkeys(name for node in self.nodes for name in node.outputs)
        own = {*self.input_names, *constants, *made}
        self.outer_names = tuple(name for name in (*last_readers, *self.output_names) if name not in own)
        self.dead_after: list[list[str]] = [[] for _ in self.nodes]
        for name in made.keys() & last_readers.keys() - set(self.output_names):
            self.dead_after[last_readers[name]].append(name)


def every_node(nodes: Sequence[Node]) -> list[Node]:
    """These, and then those of their subgraphs."""
    inner = [graph.nodes for node in nodes for graph in node.subgraphs.values()]
    return [*nodes, *(node for each in inner for node in every_node(each))]
