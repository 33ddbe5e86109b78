"""Turns branches and loops over Python variables into IR nodes with explicit carried values.

`break`, `continue` and `return` become flags, which are variables like any other: a flag that differs
between two paths turns into a run-time value, and the statements after it run under a branch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.builder import OpenBlock, fresh_like
from gradwell.compiler.errors import Unsupported
from gradwell.compiler.frontend.aliasing import STALE, overlaps
from gradwell.compiler.frontend.assignment import Assignment
from gradwell.compiler.frontend.values import (
    RESULT,
    Array,
    Slot,
    Unset,
    children,
    fill,
    is_number,
    join,
    rebuild,
    same,
    slots,
)
from gradwell.compiler.ir import Value

# Hidden variables. No Python name has a space in it.
SKIPPING = "skipping flag"  # the rest of the loop body, or of the function, doesn't run
BROKE = "break flag"
RETURNED = "return flag"
RAISED = "raise flag"  # present only on a path that has certainly raised
CHOSEN = "this expression"
FLAGS = (SKIPPING, BROKE, RETURNED)

Variables = dict[str, Any]

MAYBE_UNSET = Unset("may be unset here.", "Give it a value before the branch or loop that assigns it.")


@dataclass(frozen=True)
class CarriedBody:
    """The body of a loop node, with what goes into it and what comes out."""

    block: ir.Block
    names: tuple[str, ...]  # the variable behind each carried value
    initial: tuple[Value, ...]
    results: tuple[Value, ...]


class ControlFlow(Assignment):
    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """Run one side if the condition is known, and otherwise both, joining what they assign and return."""
        condition = self.numbers.truth(condition)
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        if condition.type.is_vector:
            raise Unsupported("a vector can't decide a branch.", "Use `select`, or test it with `any_lane`.")
        before, sides = self.frame.variables, []
        for run in (then, otherwise):
            self.frame.variables = dict(before)
            with self.builder.inside(OpenBlock()) as block:
                chosen = run()
            sides.append((block, {**self.frame.variables, CHOSEN: chosen}))
        templates = self._join_sides(before, sides[0][1], sides[1][1])
        yielded = []
        for block, variables in sides:
            with self.builder.inside(block):
                live = {name: value for name, value in variables.items() if _matters(variables, name)}
                yielded.append(self._flatten(templates, live))
        # Slots that get the same values share a result, so that equal flags stay one value.
        pairs = list(zip(*yielded))
        results = {pair: Value(pair[0].type) for pair in pairs}
        blocks = [block.close([pair[side] for pair in results]) for side, (block, _) in enumerate(sides)]
        self.builder.add(ir.If(self.builder.position, tuple(results.values()), condition, *blocks))
        self.frame.variables = _fill_all(templates, [results[pair] for pair in pairs])
        return self.frame.variables.pop(CHOSEN, None)

    def _join_sides(self, before: Variables, left: Variables, right: Variables) -> Variables:
        templates: Variables = {RAISED: True} if RAISED in left and RAISED in right else {}
        for name in {**left, **right}:
            holders = [side for side in (left, right) if _matters(side, name)]
            values = [side.get(name, MAYBE_UNSET) for side in holders]
            for side in (left, right):
                if _is_skipped_unset(side, name) and name not in (RESULT, RAISED):
                    self.frame.skipped[name] = side.get(name, MAYBE_UNSET)
            if len(values) == 2:
                templates[name] = self._join(name, *values)
            elif values and name in holders[0]:
                unchanged = values[0] is before.get(name)
                templates[name] = values[0] if unchanged else _with_slots(values[0])
            elif name in before:
                templates[name] = before[name]
        return templates

    def _join(self, name: str, left: Any, right: Any) -> Any:
        if isinstance(left, Unset) or isinstance(right, Unset):
            return left if isinstance(left, Unset) else right
        try:
            return join(left, right, self.numbers.common_type)
        except Unsupported as error:
            repair = error.repair or "Give it one type on every path."
            if name in (RESULT, CHOSEN):
                raise Unsupported(f"{name} {error.problem}.", repair) from None
            return Unset(f"{error.problem}.", repair)

    def _flatten(self, templates: Variables, variables: Mapping[str, Any]) -> list[Value]:
        """The value for each slot. A variable that doesn't matter on this path gives zeros."""
        return [
            self.numbers.convert(0 if leaf is None else leaf, slot.type)
            for name, template in templates.items()
            for slot, leaf in slots(template, variables.get(name))
        ]

    def carry(self, names: Sequence[str], indices: Sequence[Value], run: Callable[[], None]) -> CarriedBody:
        """Build a loop body that assigns `names`, and leave the variables as they are after the loop.

        The body runs again with wider types until each variable leaves it with the type that it came with.
        """
        before = self.frame.variables
        templates = {name: self._loosen(before[name]) for name in names if name in before}
        while True:
            carried = [
                Value(slot.type) for template in templates.values() for slot, _ in slots(template, None)
            ]
            self.frame.variables = {**before, **_fill_all(templates, carried)}
            with self.builder.inside(OpenBlock((*indices, *carried))) as block:
                run()
            after = self.frame.variables
            wider = {name: self._join(name, template, after[name]) for name, template in templates.items()}
            if RESULT not in wider and not same(
                after.get(RESULT, MAYBE_UNSET), before.get(RESULT, MAYBE_UNSET)
            ):
                wider[RESULT] = _with_slots(after[RESULT])
            stale = {name: STALE for name in before if after.get(name) is STALE and before[name] is not STALE}
            aliases = [overlaps(each.values(), self.frames, before.values()) for each in (templates, wider)]
            is_settled = not stale and aliases[0] == aliases[1]
            if is_settled and all(name in templates and same(templates[name], wider[name]) for name in wider):
                break
            templates, before = wider, {**before, **stale}
        with self.builder.inside(block):
            closed = block.close(self._flatten(templates, after))
        results = fresh_like(carried)
        local = {name: MAYBE_UNSET for name in names if name not in before and name != RESULT}
        self.frame.variables = {**before, **local, **_fill_all(templates, results)}
        owners = tuple(name for name, template in templates.items() for _ in slots(template, None))
        return CarriedBody(closed, owners, tuple(self._flatten(templates, before)), results)

    def _loosen(self, tree: Any) -> Any:
        """A first template for a variable that a loop assigns: its numbers may change, but not its roots."""
        parts = children(tree)
        if parts is not None and not isinstance(tree, Array):
            return rebuild(tree, [self._loosen(part) for part in parts])
        if is_number(tree) and not self.numbers.common_type(tree).pointee:
            return Slot(self.numbers.common_type(tree))
        return tree


def _matters(variables: Variables, name: str) -> bool:
    """Whether anything after the branch can see this path's value of a variable."""
    if RAISED in variables or name == RAISED:
        return False
    if name in FLAGS or name == CHOSEN:
        return True
    if name == RESULT:
        return name in variables
    return variables.get(RETURNED) is not True and not _is_skipped_unset(variables, name)


def _is_skipped_unset(variables: Variables, name: str) -> bool:
    """Whether this path skips the rest of a loop's body, and nothing there can miss the variable."""
    goes_on_later = variables.get(RETURNED) is not True and RAISED not in variables
    is_unset = isinstance(variables.get(name, MAYBE_UNSET), Unset)
    return variables.get(SKIPPING) is True and goes_on_later and is_unset


def _with_slots(tree: Any) -> Any:
    """A template with a slot for each number that is computed."""
    parts = children(tree)
    if parts is not None and not isinstance(tree, Array):
        return rebuild(tree, [_with_slots(part) for part in parts])
    return Slot(tree.type) if isinstance(tree, Value) and not tree.type.pointee else tree


def _fill_all(templates: Variables, values: Sequence[Value]) -> Variables:
    remaining = iter(values)
    return {name: fill(template, remaining) for name, template in templates.items()}
