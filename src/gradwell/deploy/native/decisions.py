"""Runs Python that was written for plain sizes on named ones, along every path that its comparisons allow.

The result is a tree, which the export walks at each call. At a comparison that the facts leave open, a run
takes the answer yes, and a later run starts from the facts with the answer no.

The logic of strides gets the general answer, as it does in a capture. That serves every size, and layouts,
which are shared between paths, remember what it said.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from types import FrameType, SimpleNamespace
from typing import Any, Generic, TypeVar

from gradwell.core.modes import modes
from gradwell.deploy.native.facts import Facts
from gradwell.graph.assumptions import Assumptions
from gradwell.graph.symbols import STRIDE_LOGIC, Number, in_general, kind_of, sorts_in

T = TypeVar("T")
U = TypeVar("U")

_MOST_PATHS = 1024
_MOST_VALUES = 64  # of a number that Python wants as a plain one: each is a path
_REFUSALS = RuntimeError, ValueError, IndexError, ArithmeticError


class Undecidable(Exception):
    """The paths can't be listed. The message completes "this operation ..."."""


@dataclass(frozen=True, eq=False)
class Leaf(Generic[T]):
    value: T | None  # None for sizes that are refused
    facts: Facts


@dataclass(frozen=True, eq=False)
class Choice(Generic[T]):
    condition: Number
    then: Tree[T]
    otherwise: Tree[T]
    facts: Facts  # before it is made


Tree = Leaf[T] | Choice[T]


def explore(run: Callable[[], T], assumptions: Assumptions, facts: Facts) -> Tree[T]:
    """What `run` gives for all sizes that meet the facts. To raise is to refuse the sizes."""
    paths, errors = 0, list[Exception]()

    def explored(start: Facts) -> Tree[T]:
        nonlocal paths
        if (paths := paths + 1) > _MOST_PATHS:
            raise Undecidable(f"has more than {_MOST_PATHS:,} cases for its named sizes")
        path, outer = _Path(assumptions, facts, start), modes.capture
        modes.capture = SimpleNamespace(assumptions=path)
        try:
            value = run()
        except RecursionError:
            raise
        except _REFUSALS as error:
            errors.append(error)
            value = None
        finally:
            modes.capture = outer
        tree: Tree[T] = Leaf(value, path.facts)
        for condition, before, otherwise in reversed(path.forks):
            tree = Choice(condition, tree, explored(otherwise), before)
        return tree

    tree = explored(facts)
    if len(errors) == paths:
        raise Undecidable(f"takes no sizes at all ({errors[0]})") from errors[0]
    return tree


class _Path:
    """Answers symbols in the place of a capture's `Assumptions`."""

    def __init__(self, assumptions: Assumptions, general: Facts, facts: Facts) -> None:
        self._assumptions, self._general, self.facts = assumptions, general, facts
        self.forks: list[tuple[Number, Facts, Facts]] = []

    def decide(self, truth: Any, asker: FrameType | None) -> bool:
        if not isinstance(truth := self._assumptions.simplified(truth), Number):
            return bool(truth)
        if sorts_in(truth) != {"size"}:
            raise Undecidable("chooses its kernels by a number that depends on data")
        if asker and asker.f_globals.get("__name__") in STRIDE_LOGIC:
            answer = self._general.answer(truth)
            return in_general(truth, self._assumptions.values) if answer is None else answer
        if (answer := self.facts.answer(truth)) is not None:
            return answer
        then, otherwise = self.facts.assuming(truth, True), self.facts.assuming(truth, False)
        if then and otherwise:
            self.forks.append((truth, self.facts, otherwise))
        if not (facts := then or otherwise):
            raise ArithmeticError("No sizes come this way.")
        self.facts = facts
        return facts is then

    def pin(self, number: Any) -> Any:
        if not isinstance(number := self._assumptions.simplified(number), Number):
            return number
        if kind_of(number) is bool:
            return self.decide(number, None)
        low, high = self.facts.range(number)
        if high - low > _MOST_VALUES:
            raise Undecidable(f"needs the value of {number!r} to choose its kernels")
        return next((n for n in range(int(low), int(high)) if self.decide(number == n, None)), high)


def leaves_of(tree: Tree[T]) -> Iterator[Leaf[T]]:
    if isinstance(tree, Leaf):
        yield tree
    else:
        yield from leaves_of(tree.then)
        yield from leaves_of(tree.otherwise)


def mapped(tree: Tree[T], change: Callable[[T, Facts], U], key: Callable[[U], Hashable]) -> Tree[U]:
    """The tree with other values, and without the choices whose two sides then have equal keys."""

    def visit(tree: Tree[T]) -> tuple[Tree[U], Hashable]:
        if isinstance(tree, Leaf):
            value = None if tree.value is None else change(tree.value, tree.facts)
            return Leaf(value, tree.facts), None if value is None else key(value)
        (then, first), (otherwise, second) = visit(tree.then), visit(tree.otherwise)
        if first == second:
            return _knowing(then, tree.facts), first
        return Choice(tree.condition, then, otherwise, tree.facts), (tree.condition.serial, first, second)

    return visit(tree)[0]


def _knowing(tree: Tree[T], facts: Facts) -> Tree[T]:
    """The tree with no facts but these and its own answers, now that more sizes come to it."""
    if isinstance(tree, Leaf):
        return Leaf(tree.value, facts)
    then, otherwise = (
        _knowing(side, facts.assuming(tree.condition, side is tree.then) or facts)
        for side in (tree.then, tree.otherwise)
    )
    return Choice(tree.condition, then, otherwise, facts)
