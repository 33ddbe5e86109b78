"""The scratch that follows the arena in the workspace: the most that any one node takes."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

from gradwell.deploy.errors import ExportError
from gradwell.deploy.native.calls import Calls, Planner, Variant
from gradwell.deploy.native.decisions import Choice, Leaf, Tree, mapped
from gradwell.deploy.native.facts import Facts
from gradwell.deploy.native.kernels import ExportedKernel
from gradwell.deploy.native.scratch import Ends, ScratchBound, interval_of, is_infinite
from gradwell.graph import ir
from gradwell.graph.symbols import identity


def scratch_trees(
    calls: dict[ir.Apply, Tree[Calls]], kernels: dict[Variant, ExportedKernel], planner: Planner
) -> list[Tree[Any]]:
    """The most scratch that each node takes at any width, with no tree twice."""
    bounds = {variant: [*map(ScratchBound, kernel.functions)] for variant, kernel in kernels.items()}

    def bound_of(node: ir.Apply, launch: Calls, facts: Facts) -> Any:
        ends, peaks = Ends(facts), [0]
        for call in (*launch.usual, *launch.fallback):
            arguments = [interval_of(slot.value) for slot in kernels[call.variant].passed(call)]
            inner = [
                each.bytes_for((), facts) for variant in planner.called_by(call) for each in bounds[variant]
            ]
            own = [each.bytes_for(arguments, facts) for each in bounds[call.variant]]
            peaks.append(ends.add(reduce(ends.most, own), max(inner, default=0)))
        if is_infinite(peak := reduce(ends.most, peaks)):
            raise ExportError(
                f"The memory that `{node.primitive.name}` needs depends on data, and native code allocates "
                "nothing.",
                node.place,
            )
        return peak

    trees = [_flattened(mapped(tree, partial(bound_of, node), identity)) for node, tree in calls.items()]
    fixed = [bound for bound in map(_fixed_bound, trees) if bound is not None]
    varying = {_key_of(tree): tree for tree in trees if _fixed_bound(tree) is None}
    return [Leaf(max(fixed, default=0), Facts()), *varying.values()]


def _fixed_bound(tree: Tree[Any]) -> int | None:
    return tree.value if isinstance(tree, Leaf) and type(tree.value) is int else None


def _flattened(tree: Tree[Any]) -> Tree[Any]:
    """A choice between two fixed bounds isn't worth its time at each call."""
    if isinstance(tree, Leaf):
        return tree
    then, otherwise = _flattened(tree.then), _flattened(tree.otherwise)
    first, second = _fixed_bound(then), _fixed_bound(otherwise)
    if first is not None and second is not None:
        return then if first > second else otherwise
    return Choice(tree.condition, then, otherwise, tree.facts)


def _key_of(tree: Tree[Any]) -> Any:
    if isinstance(tree, Leaf):
        return identity(tree.value)
    return tree.condition.serial, _key_of(tree.then), _key_of(tree.otherwise)
