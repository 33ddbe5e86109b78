"""Fusion: elementwise nodes that feed each other become one kernel, with no memory between them.

A block is read in order. Each elementwise node starts a group, and takes in the groups that made its
operands, if that is legal (`_obstacle`) and worth it (`_drawback`). The merged group runs where the later one
stood if the earlier can wait that long, and else where the earlier stood.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gradwell.core.layout import Layout
from gradwell.graph import ir
from gradwell.graph.passes.pointwise import FormulaBuilder, Fused, is_pointwise, results_of, used_operands
from gradwell.graph.symbols import identity, sorts_in
from gradwell.ops.copying import CONVERT, OVERWRITE
from gradwell.ops.creation import FULL

# Past these, registers spill, and the processor's prefetcher loses track of the streams.
_MOST_STEPS = 32
_MOST_OPERANDS = 40


class Refusal(NamedTuple):
    producer: ir.Apply
    consumer: ir.Apply
    reason: str


@dataclass(eq=False)
class _Group:
    members: list[Any]
    position: int
    reads: set[Any]  # memories and symbols
    writes: set[Any]


def fuse(body: ir.Body, refusals: list[Refusal]) -> ir.Body:
    everything = list(ir.walk([*body.prelude, *body.nodes]))
    uses = Counter(value for node in everything for value in (*ir.reads_of(node), *ir.joined_by(node)))
    uses.update(value for output in body.outputs for value in ir.values_in(output))
    fills = {
        results_of(node)[0].buffer: node.operands[0]
        for node in everything
        if isinstance(node, ir.Apply)
        and node.primitive is FULL
        and "register" not in sorts_in(node.operands[0])
    }

    def fuse_block(nodes: list[ir.Node]) -> list[ir.Node]:
        block = _Block(refusals)
        for node in nodes:
            block.add(ir.with_blocks(node, fuse_block))
        return [_as_node(group.members, uses, fills) for group in block.groups.values()]

    return replace(body, nodes=fuse_block(body.nodes))


def _memories(values: list[ir.Value]) -> set[Any]:
    return {each.memory if isinstance(each, ir.Buffer) else each for each in values}


class _Block:
    def __init__(self, refusals: list[Refusal]) -> None:
        self.refusals = refusals
        self.groups: dict[int, _Group] = {}  # by position, in order
        self.makers: dict[ir.Value, tuple[_Group, Any]] = {}  # with the member
        self.last_write: dict[Any, int] = {}
        self.last_use: dict[Any, int] = {}
        self.last_effect = -1  # what is written must be so before an error is raised, and not sooner
        self.count = 0

    def add(self, node: ir.Node) -> None:
        inner = list(ir.walk([node]))
        reads = _memories([value for each in inner for value in (*ir.reads_of(each), *ir.joined_by(each))])
        group = _Group(
            [node], self.count, reads, _memories([value for each in inner for value in ir.results_of(each)])
        )
        self.count += 1
        if isinstance(node, ir.Apply):
            edges = [
                each.buffer for each in used_operands(node) if getattr(each, "buffer", None) in self.makers
            ]
            feeders = {self.makers[edge][0]: edge for edge in edges}
            for earlier in sorted(feeders, key=lambda each: -each.position):
                group = self._take_in(group, earlier, node, feeders[earlier])
        elif any(isinstance(each, ir.Check | ir.Host) for each in inner):
            self.last_effect = group.position
        self.groups[group.position] = group
        for member in group.members:
            self.makers.update(dict.fromkeys(ir.results_of(member), (group, member)))
        for memory in group.writes:
            self.last_write[memory] = max(self.last_write.get(memory, -1), group.position)
        for memory in group.reads | group.writes:
            self.last_use[memory] = max(self.last_use.get(memory, -1), group.position)

    def _take_in(self, later: _Group, earlier: _Group, consumer: ir.Apply, edge: ir.Buffer) -> _Group:
        producer = self.makers[edge][1]
        if not isinstance(producer, ir.Apply) or (producer.primitive is FULL and not consumer.overwritten):
            return later
        if not (is_pointwise(producer) and is_pointwise(consumer)):
            if is_pointwise(producer) or is_pointwise(consumer):
                other = consumer if is_pointwise(producer) else producer
                self.refusals.append(
                    Refusal(producer, consumer, f"{other.primitive.name} has a kernel of its own")
                )
            return later
        members = _on_one_grid(earlier.members, later.members, edge)
        position = self._meeting_place(earlier, later)
        reason = _obstacle(members) or _drawback(members)
        if reason or position is None:
            self.refusals.append(Refusal(producer, consumer, reason or "other work has to run between them"))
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

        is_in_place = any(member.overwritten for member in (*earlier.members, *later.members))
        if is_in_place and self.last_effect > earlier.position:
            return None
        return later.position if stays_clear(earlier) else earlier.position if stays_clear(later) else None


def _refs(member: ir.Apply) -> list[ir.Ref]:
    return [each for each in (*member.operands, *member.results) if isinstance(each, ir.Ref)]


def _grid(members: list[ir.Apply]) -> Layout:
    return results_of(members[0])[0].layout


def _is_flat(members: list[ir.Apply]) -> bool:
    """Whether all of their tensors run through memory side by side, so that their shape is immaterial."""
    grid = _grid(members)
    layouts = [ref.layout for member in members for ref in _refs(member) if ref.layout.ndim]
    return grid.ndim > 0 and grid.is_dense and all(_is_same_walk(each, grid) for each in layouts)


def _is_same_walk(a: Layout, b: Layout) -> bool:
    def walk(layout: Layout) -> list[Any]:
        return [
            (identity(n), identity(n) == "1" or identity(s)) for n, s in zip(layout.shape, layout.strides)
        ]

    return walk(a) == walk(b)


def _on_one_grid(earlier: list[ir.Apply], later: list[ir.Apply], edge: ir.Buffer) -> list[ir.Apply]:
    """All the members. Where a view lies between the groups, a flat one takes the other's shape."""
    written, read = (
        next(r.layout for m in side for r in _refs(m) if r.buffer is edge) for side in (earlier, later)
    )
    if (
        _is_same_walk(written, read)
        or identity(written.numel) != identity(read.numel)
        or not (written.is_dense and read.is_dense)
    ):
        return earlier + later
    if _is_flat(later) and written.ndim:
        return earlier + [_reshaped(member, written) for member in later]
    if _is_flat(earlier) and read.ndim:
        return [_reshaped(member, read) for member in earlier] + later
    return earlier + later


def _reshaped(member: ir.Apply, grid: Layout) -> ir.Apply:
    def reshape(ref: Any) -> Any:
        is_moved = isinstance(ref, ir.Ref) and ref.layout.ndim
        return replace(ref, layout=ref.layout.viewed(grid.shape, grid.strides)) if is_moved else ref

    return replace(
        member, operands=tuple(map(reshape, member.operands)), results=tuple(map(reshape, member.results))
    )


def _obstacle(members: list[ir.Apply]) -> str | None:
    """Why one loop over the elements would give another answer."""
    if len({tuple(map(identity, _grid([member]).shape)) for member in members}) > 1:
        return "their shapes differ"
    written = {ref.buffer.memory: ref for member in members for ref in results_of(member)}
    for ref in (ref for member in members for ref in _refs(member)):
        other = written.get(ref.buffer.memory, ref)
        if identity(ref.offset) != identity(other.offset) or not _is_same_walk(ref.layout, other.layout):
            return "an element that one writes is another element to the other"
    return None


def _drawback(members: list[ir.Apply]) -> str | None:
    operands = {
        getattr(each, "buffer", id(each))
        for member in members
        for each in (*member.operands, *member.results)
    }
    if (
        len(members) > _MOST_STEPS
        or len(operands) > _MOST_OPERANDS
        or sum(len(m.operands) for m in members) > 2 * _MOST_STEPS
    ):
        return "the kernel would be too large"
    for member in members:
        source, result = used_operands(member)[0], _grid([member])
        if (
            member.primitive in (CONVERT, OVERWRITE)
            and isinstance(source, ir.Ref)
            and _is_transposed(source.layout, result)
        ):
            return "a copy that transposes is faster alone"
    return None


def _is_transposed(source: Layout, result: Layout) -> bool:
    def innermost(layout: Layout) -> list[int]:
        return [
            layout.ndim - dim
            for dim, (n, s) in enumerate(zip(layout.shape, layout.strides))
            if identity(s) == "1" != identity(n)
        ]

    return bool(innermost(source) and innermost(result)) and innermost(source) != innermost(result)


def _as_node(members: list[Any], uses: Counter[Any], fills: dict[ir.Buffer, Any]) -> ir.Node:
    if len(members) == 1:
        node = members[0]
        if not is_pointwise(node) or not any(
            getattr(each, "buffer", None) in fills for each in used_operands(node)
        ):
            return node
    builder = FormulaBuilder(fills)
    for member in members:
        builder.add(member)
    inside = Counter(value for member in members for value in ir.reads_of(member))
    made = [ref for member in members for ref in results_of(member)]
    replaced = [buffer for member in members for buffer in member.overwritten]
    results = [ref for ref in made if uses[ref.buffer] > inside[ref.buffer] and ref.buffer not in replaced]
    function = builder.finish([ref.buffer for ref in results])
    operands, types = zip(*builder.inputs.values())
    overwritten = tuple(buffer for buffer in replaced if all(buffer is not ref.buffer for ref in made))
    return ir.Apply(
        Fused(members, function, types), operands, (), tuple(results), overwritten, members[-1].place
    )
