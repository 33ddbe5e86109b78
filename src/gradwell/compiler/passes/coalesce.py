"""Turns the vector accesses of a user's loop that memory handles badly into whole vectors and shuffles.

- Lanes a few elements apart, as in `x[p]` on an `(n, 3)` tensor, would be gathered and scattered.
- The gradient of a stencil adds at `j - 1`, `j` and `j + 1`. A load that straddles a recent store waits for
  it to reach the cache, so these are summed in registers, and what overhangs is carried to the next step.

It runs on the output of `vectorize`, and relies on a written buffer overlapping no other, except for the
choice between an array and its copy that `chunks.py` makes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock, fresh_like, known
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.affine import Integers

_WIDEST_STRIDE = 9  # a 3 by 3 matrix. A load takes as many vectors, and a gather is no slower beyond that.

_Shifted = list[tuple[int, ir.Accumulate]]  # additions into one run, each with how far it is beyond the first


@dataclass(frozen=True)
class _Strided:
    """An unmasked access to `base + lane * stride`. Those of one `row` differ only in their `component`."""

    base: Value
    stride: int
    row: Hashable
    component: int


@dataclass
class _Pending:
    """Writes of one kind to one row, which wait for its other components."""

    row: Hashable
    writes: dict[int, tuple[ir.Store | ir.Accumulate, Value]] = field(default_factory=dict)


def coalesce(function: ir.Function) -> ir.Function:
    return replace(function, body=_Coalescer(function.body).block(function.body))


def _pick(builder: Builder, vectors: Sequence[Value], sources: Sequence[tuple[int, int]]) -> Value:
    """A vector whose lanes come from these vectors and lanes."""
    (first, *others), places = dict.fromkeys(which for which, _ in sources), [lane for _, lane in sources]
    merged = vectors[first]
    for other in others or [first]:
        wanted = [len(sources) + lane if which == other else at for at, (which, lane) in zip(places, sources)]
        merged, places = builder.shuffle(merged, vectors[other], wanted), [*range(len(sources))]
    return merged


class _Coalescer:
    def __init__(self, body: ir.Block) -> None:
        self.integers, self.builder = Integers(body), Builder(body.statements[0].position)

    def block(self, block: ir.Block) -> ir.Block:
        builder, pending = self.builder, dict[Value, _Pending]()
        with builder.inside(OpenBlock(block.parameters)) as new:
            for statement in block.statements:
                builder.position = statement.position
                if isinstance(statement, ir.Access):
                    self._access(statement, pending)
                    continue
                for inner in ir.blocks_of(statement) if pending else ():
                    for array in map(self._array_of, ir.free_values(inner)):
                        if array in pending:
                            self._scatter(pending.pop(array))
                match statement:
                    case ir.If():
                        then, otherwise = map(self.block, ir.blocks_of(statement))
                        builder.add(replace(statement, then=then, otherwise=otherwise))
                    case ir.For():
                        self._sum_shifted(replace(statement, body=self.block(statement.body)))
                    case ir.While():
                        builder.add(replace(statement, body=self.block(statement.body)))
                    case _:
                        builder.add(statement)
            for each in pending.values():
                self._scatter(each)
        return new.close(block.results)

    # Strided lanes

    def _array_of(self, buffer: Value) -> Value:
        """The array that a buffer may be. A chunk adds into the array itself, or into its copy."""
        made = self.integers.definitions.get(buffer)
        return made.operands[1] if isinstance(made, ir.Compute) and made.operation == "select" else buffer

    def _strided(self, access: ir.Access) -> _Strided | None:
        definitions = self.integers.definitions
        match definitions.get(access.offset) if access.mask is None else None:
            case ir.Compute(operation="add", operands=(spread, ir.Constant(value=(0, stride, *_) as steps))):
                made, lanes = definitions.get(spread), len(steps)
                is_short = 1 < stride <= min(_WIDEST_STRIDE, lanes)
                is_even = is_short and steps == tuple(range(0, lanes * stride, stride))
                if is_even and isinstance(made, ir.Compute) and made.operation == "splat":
                    form = self.integers.form(base := made.operands[0])
                    number, component = divmod(form.constant, stride)
                    row = access.buffer, frozenset(form.terms.items()), number, stride, lanes
                    return _Strided(base, stride, row, component)
        return None

    def _access(self, access: ir.Access, pending: dict[Value, _Pending]) -> None:
        strided, array = self._strided(access), self._array_of(access.buffer)
        if waiting := pending.get(array):
            kinds = {ir.Load, *[type(write) for write, _ in waiting.writes.values()]}
            is_apart = strided and strided.row == waiting.row and strided.component not in waiting.writes
            if not (is_apart and type(access) in kinds):
                self._scatter(pending.pop(array))
        if strided is None:
            self.builder.add(access)
        elif isinstance(access, ir.Load):
            self._load(access, strided)
        else:
            waiting = pending.setdefault(array, _Pending(strided.row))
            waiting.writes[strided.component] = access, strided.base
            if len(waiting.writes) == strided.stride:
                self._interleave(pending.pop(array))

    def _after(self, offset: Value, elements: int) -> Value:
        return self.builder.compute("add", offset, self.builder.constant(elements))

    def _load(self, load: ir.Load, strided: _Strided) -> None:
        """It reads nothing before the first lane's element, or after the last one's."""
        builder, lanes, stride = self.builder, load.result.type.lanes, strided.stride
        starts = [min(at * lanes, (lanes - 1) * (stride - 1)) for at in range(stride)]
        vectors = [builder.load(load.buffer, self._after(strided.base, start), lanes) for start in starts]
        sources = [(at // lanes, at - starts[at // lanes]) for at in range(0, lanes * stride, stride)]
        builder.add(ir.Compute(load.position, load.result, "bitcast", (_pick(builder, vectors, sources),)))

    def _interleave(self, row: _Pending) -> None:
        values = [row.writes[component][0].value for component in range(len(row.writes))]
        (first, base), lanes = row.writes[0], values[0].type.lanes
        for start in range(0, lanes * len(values), lanes):
            sources = [(at % len(values), at // len(values)) for at in range(start, start + lanes)]
            value = _pick(self.builder, values, sources)
            self.builder.add(replace(first, offset=self._after(base, start), value=value))

    def _scatter(self, row: _Pending) -> None:
        for write, _ in row.writes.values():
            self.builder.add(write)

    # Shifted sums

    def _find_shifted(self, loop: ir.For) -> list[_Shifted]:
        index, groups = loop.body.parameters[0], defaultdict(list)
        for each in loop.body.statements:
            if isinstance(each, ir.Accumulate) and not (each.mask or each.offset.type.is_vector):
                form = self.integers.form(each.offset)
                if each.value.type.is_vector and each.value.type.lanes == known(loop.step):
                    groups[each.buffer, frozenset(form.terms.items())].append((form.constant, each))
        if all(len(group) < 2 for group in groups.values()):
            return []
        inner, found = ir.defined_in(loop.body), []
        seen = {each.buffer for each in ir.walk(loop.body) if isinstance(each, ir.Load | ir.Store)}
        for (buffer, terms), group in groups.items():
            group.sort(key=lambda pair: pair[0])
            moves_with_lanes = {term for term in terms if term[0] in inner} == {(index, 1)}
            is_near = len(group) > 1 and group[-1][0] - group[0][0] <= known(loop.step)
            if moves_with_lanes and is_near and buffer not in seen and buffer not in inner:
                found.append([(constant - group[0][0], each) for constant, each in group])
        return found

    def _sum_shifted(self, loop: ir.For) -> None:
        """Each group carries where its next step starts, and the last value of each addition."""
        builder, groups, step = self.builder, self._find_shifted(loop), known(loop.step)
        if not groups:
            return builder.add(loop)
        # Adding -0.0 changes no number, not even a zero's sign.
        starts = [
            [builder.constant(0), *[builder.constant(-0.0, e.value.type) for _, e in g]] for g in groups
        ]
        before, after = ([fresh_like(each) for each in starts] for _ in range(2))
        replaced, carried = {each for group in groups for _, each in group}, []
        kept = [each for each in loop.body.statements if each not in replaced]
        with builder.inside(OpenBlock((*loop.body.parameters, *chain(*before)), kept)) as body:
            for group, (_, *earlier) in zip(groups, before):
                first, values = group[0][1], [each.value for _, each in group]
                builder.add(replace(first, value=self._shifted_sum(group, earlier, values)))
                carried += [self._after(first.offset, step), *values]
        initial, results = (*loop.initial, *chain(*starts)), (*loop.results, *chain(*after))
        closed = body.close([*loop.body.results, *carried])
        builder.add(replace(loop, initial=initial, results=results, body=closed))
        ran = builder.compute("lt", loop.start, loop.stop)
        for group, (offset, *last), (_, *nothing) in zip(groups, after, starts):
            overhang = self._shifted_sum(group, last, nothing)
            builder.only_if(ran, partial(self._add_overhang, group, offset, overhang))

    def _shifted_sum(self, group: _Shifted, earlier: Sequence[Value], values: Sequence[Value]) -> Value:
        lanes = values[0].type.lanes
        terms = [
            self.builder.shuffle(old, new, range(lanes - shift, 2 * lanes - shift)) if shift else new
            for (shift, _), old, new in zip(group, earlier, values)
        ]
        return reduce(partial(self.builder.compute, "add"), terms)

    def _add_overhang(self, group: _Shifted, offset: Value, total: Value) -> None:
        shift, last = group[-1]
        for lane in range(shift):
            value = self.builder.extract(total, self.builder.constant(lane))
            self.builder.add(replace(last, offset=self._after(offset, lane), value=value))
