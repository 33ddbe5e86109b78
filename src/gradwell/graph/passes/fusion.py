"""Fusion: nodes that feed each other become one kernel. This is the part that every kind of it shares.

A block is read in order. Each node starts a group, and takes in the groups that made its operands, if the
`Fusion` allows it and no other work has to run between them. They then run where one of the two stood.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gradwell.graph import ir
from gradwell.graph.passes.pointwise import holds_plain_values, result_refs, used_operands

Members = list[ir.Apply]


class Refusal(NamedTuple):
    producer: ir.Apply
    consumer: ir.Apply
    reason: str


class Fusion(ABC):
    """One kind of fusion, for one graph. It judges groups of nodes, and leaves their order to `fuse`."""

    runs_early = False  # whether a group that could run in either place takes the earlier

    def __init__(self, body: ir.Body) -> None:
        nodes = ir.walk([*body.prelude, *body.nodes])
        self._uses = Counter(value for node in nodes for value in (*ir.reads_of(node), *ir.joined_by(node)))
        self._uses.update(value for output in body.outputs for value in ir.values_in(output))

    @abstractmethod
    def concerns(self, producer: ir.Apply, consumer: ir.Apply) -> bool: ...

    def join(self, earlier: Members, later: Members, edge: ir.Buffer) -> Members:
        """The members of one group, made of two. The later reads `edge` from the earlier."""
        return earlier + later

    @abstractmethod
    def obstacle(self, members: Members) -> str | None:
        """Why one kernel can't give the right answer."""

    @abstractmethod
    def drawback(self, members: Members) -> str | None:
        """Why one kernel, which is legal, wouldn't be faster."""

    @abstractmethod
    def merge(self, members: Members) -> ir.Apply:
        """The node that stands for two or more."""

    def alone(self, node: ir.Apply) -> ir.Apply:
        return node

    def objection(self, members: Members) -> str | None:
        if obstacle := self.obstacle(members):
            return f"not legal: {obstacle}"
        return (drawback := self.drawback(members)) and f"not profitable: {drawback}"

    def wanted_results(self, members: Members) -> list[ir.Ref]:
        """Those that are read outside the group. The others need no memory."""
        inside = Counter(value for member in members for value in ir.reads_of(member))
        # A fused member whose write nothing wants doesn't make it, so a later node may read the old value.
        replaced = {
            buffer
            for member in members
            for buffer in member.overwritten
            if any(ref.buffer.memory is buffer.memory for ref in result_refs(member))
        }
        made = [ref for member in members for ref in result_refs(member)]
        return [r for r in made if self._uses[r.buffer] > inside[r.buffer] and r.buffer not in replaced]


def overwritten_by(members: Members) -> tuple[ir.Buffer, ...]:
    """The buffers from outside the group that it replaces."""
    made = {ref.buffer for member in members for ref in result_refs(member)}
    return tuple(buffer for member in members for buffer in member.overwritten if buffer not in made)


def fuse(body: ir.Body, fusion: Fusion) -> ir.Body:
    def as_node(members: list[Any]) -> ir.Node:
        if len(members) > 1:
            return fusion.merge(members)
        return fusion.alone(members[0]) if isinstance(members[0], ir.Apply) else members[0]

    def fuse_block(nodes: list[ir.Node]) -> list[ir.Node]:
        block = _Block(fusion)
        for node in nodes:
            block.add(ir.with_blocks(node, fuse_block))
        return [as_node(group.members) for group in block.groups.values()]

    return replace(body, nodes=fuse_block(body.nodes))


def find_refusals(nodes: list[ir.Node], fusions: Sequence[Fusion]) -> Iterator[Refusal]:
    """Why each node of a fused graph is still apart from those that feed it."""
    makers: dict[ir.Value, ir.Apply] = {}
    for node in nodes:
        for block in ir.blocks_of(node):
            yield from find_refusals(block, fusions)
        if not isinstance(node, ir.Apply):
            continue
        for producer, edge in {makers[edge]: edge for edge in _edges(node) if edge in makers}.items():
            asked = [fusion for fusion in fusions if fusion.concerns(producer, node)]
            reasons = [each.objection(each.join([producer], [node], edge)) for each in asked]
            if None in reasons:
                reasons = ["not legal: other work has to run between them"]
            yield Refusal(producer, node, "; ".join(filter(None, reasons)) or "no kernel does both")
        makers.update(dict.fromkeys(ir.results_of(node), node))


def _edges(node: ir.Apply) -> list[ir.Buffer]:
    return [each.buffer for each in used_operands(node) if isinstance(each, ir.Ref)]


def _memories(values: Sequence[ir.Value]) -> set[Any]:
    return {each.memory if isinstance(each, ir.Buffer) else each for each in values}


@dataclass(eq=False)
class _Group:
    members: list[Any]
    position: int
    reads: set[Any]  # memories and symbols
    writes: set[Any]


class _Block:
    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.groups: dict[int, _Group] = {}  # by position, in order
        self.makers: dict[ir.Value, tuple[_Group, Any]] = {}  # with the member
        self.last_write: dict[Any, int] = {}
        self.last_use: dict[Any, int] = {}
        # Nothing runs sooner than a check that guards it, and no write is put off past one.
        self.last_effect = -1
        self.count = 0

    def add(self, node: ir.Node) -> None:
        if isinstance(node, ir.Apply):
            inner, reads, writes = [], node.reads, node.buffers
        else:
            inner = list(ir.walk([node]))
            reads = tuple(value for each in inner for value in (*ir.reads_of(each), *ir.joined_by(each)))
            writes = tuple(value for each in inner for value in ir.results_of(each))
        group = _Group([node], self.count, _memories(reads), _memories(writes))
        self.count += 1
        if isinstance(node, ir.Apply):
            feeders = {self.makers[edge][0]: edge for edge in _edges(node) if self._is_offered(edge, node)}
            for earlier in sorted(feeders, key=lambda each: -each.position):
                group = self._take_in(group, earlier, feeders[earlier])
        elif any(isinstance(each, ir.Check | ir.Host) for each in inner):
            self.last_effect = group.position
        self.groups[group.position] = group
        for member in group.members:
            self.makers.update(dict.fromkeys(ir.results_of(member), (group, member)))
        for memory in group.writes:
            self.last_write[memory] = max(self.last_write.get(memory, -1), group.position)
        for memory in group.reads | group.writes:
            self.last_use[memory] = max(self.last_use.get(memory, -1), group.position)

    def _is_offered(self, edge: ir.Buffer, consumer: ir.Apply) -> bool:
        _, producer = self.makers.get(edge, (None, None))
        if not isinstance(producer, ir.Apply) or not self.fusion.concerns(producer, consumer):
            return False
        return holds_plain_values(producer) and holds_plain_values(consumer)

    def _take_in(self, later: _Group, earlier: _Group, edge: ir.Buffer) -> _Group:
        members = self.fusion.join(earlier.members, later.members, edge)
        position = self._meeting_place(earlier, later)
        if position is None or self.fusion.objection(members):
            return later
        if position != earlier.position:
            del self.groups[earlier.position]
        if position != later.position:
            self.groups.pop(later.position, None)
        return _Group(members, position, earlier.reads | later.reads, earlier.writes | later.writes)

    def _meeting_place(self, earlier: _Group, later: _Group) -> int | None:
        def stays_clear(group: _Group) -> bool:
            """Whether nothing since the earlier group conflicts with this one."""
            return all(self.last_use.get(each, -1) <= earlier.position for each in group.writes) and all(
                self.last_write.get(each, -1) <= earlier.position for each in group.reads
            )

        passes_effect = self.last_effect > earlier.position
        can_wait = stays_clear(earlier) and not (passes_effect and overwritten_by(earlier.members))
        can_hurry = stays_clear(later) and not passes_effect
        if can_hurry and (self.fusion.runs_early or not can_wait):
            return earlier.position
        return later.position if can_wait else None
