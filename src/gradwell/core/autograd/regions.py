"""A region of the autograd graph: the nodes that were made from some number on."""

from __future__ import annotations

from collections.abc import Iterable

from gradwell.core.autograd.nodes import Edge
from gradwell.core.layout import Layout
from gradwell.core.tensor import Tensor


def is_outside(edge: Edge, first_number: int) -> bool:
    return isinstance(edge[0], Tensor) or edge[0].number < first_number


def layout_at(edge: Edge) -> Layout:
    layout = edge[0]._layout if isinstance(edge[0], Tensor) else edge[0].layouts[edge[1]]
    assert layout is not None
    return layout


def edges_leaving(first_number: int, roots: Iterable[Edge | None]) -> list[Edge]:
    """Where gradients from the roots leave the nodes that were made from this number on."""
    frontier, seen = [edge for edge in roots if edge], set()
    leaving: dict[Edge, None] = {}
    while frontier:
        edge = frontier.pop()
        if is_outside(edge, first_number):
            leaving[edge] = None
        elif edge[0] not in seen:
            seen.add(edge[0])
            frontier += filter(None, edge[0].edges)  # type: ignore[union-attr]
    return list(leaving)
