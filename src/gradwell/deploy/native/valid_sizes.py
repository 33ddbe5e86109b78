"""Which sizes a graph is right for: those that meet its conditions, its shape rules and its checks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gradwell.core.layout import Layout
from gradwell.deploy.errors import ExportError
from gradwell.deploy.fixed_sizes import refuse_fixed_sizes
from gradwell.deploy.freezing import Frozen
from gradwell.deploy.native.decisions import Choice, Leaf, Tree, Undecidable, explore, leaves_of, mapped
from gradwell.deploy.native.facts import Facts
from gradwell.graph import ir
from gradwell.graph.errors import Place
from gradwell.graph.symbols import Number, compute, kind_of, sorts_in, spell, symbols_in


class ValidSizes:
    """Sizes are valid if they are at least 1 and no tree refuses them. `facts` then hold."""

    def __init__(self, frozen: Frozen) -> None:
        self._assumptions = frozen.assumptions
        self.trees: list[Tree[bool]] = []
        self.facts = Facts()
        self._sizes = frozen.sizes
        for number, value in self._assumptions.conditions.values():
            place = self._assumptions.places[number.serial]
            self._require(number if value is True else ~number if value is False else number == value)
            self._refuse_fixed_sizes(place)
        refuse_fixed_sizes(self._assumptions)
        for node in frozen.body.nodes:
            if isinstance(node, ir.Check) and sorts_in(node.condition) == {"size"}:
                self._require(node.condition)
        for rule, arguments, result in self._assumptions.rules.values():
            try:
                tree = explore(partial(_follows, rule, arguments, result), self._assumptions, self.facts)
            except Undecidable as error:
                name = getattr(arguments[0], "name", "an operation")
                raise ExportError(f"`{name}` {error}. Give that dimension a fixed size.") from None
            self._add(mapped(tree, lambda holds, _: holds, bool))
        made = (each for node in ir.walk(frozen.body.nodes) for each in ir.results_of(node))
        for layout in dict.fromkeys(each.layout for each in made if isinstance(each, ir.Buffer)):
            self._require(layout.numel <= layout.span)  # strides were chosen for sizes in general
        self._refuse_fixed_sizes(None)

    def _refuse_fixed_sizes(self, place: Place | None) -> None:
        for name, size in self._sizes.items():
            if (ends := self.facts.range(size))[0] == ends[1]:
                raise ExportError(
                    f"This model works only if the size {name!r} is {ends[0]}, as it was in the capture. "
                    "Give that dimension a fixed size.",
                    place,
                )

    def _require(self, truth: Any) -> None:
        if facts := self.facts.assuming(truth, True):
            if self.facts.answer(truth) is None:
                self._add(Choice(truth, Leaf(True, facts), Leaf(None, self.facts), self.facts))
        else:
            raise ExportError(f"This model needs {truth!r}, and no sizes that suit the rest of it give that.")

    def _add(self, tree: Tree[bool]) -> None:
        if isinstance(tree, Choice):
            self.trees.append(tree)
            if len(accepting := [leaf for leaf in leaves_of(tree) if leaf.value]) == 1:
                self.facts = accepting[0].facts

    def described(self, name_of: Callable[[Number], str]) -> list[str]:
        """Each case that is refused, as a Python expression."""

        def cases(tree: Tree[bool], path: tuple[Any, ...]) -> Iterator[str]:
            if isinstance(tree, Choice):
                sides = (tree.then, tree.condition), (tree.otherwise, ~tree.condition)
                for (side, truth), (other, _) in (sides, sides[::-1]):
                    is_refused_anyway = isinstance(other, Leaf) and other.value is None
                    yield from cases(side, path if is_refused_anyway else (*path, truth))
            elif tree.value is None:
                yield " and ".join(spell(_without_not(each), name_of) for each in path)

        return list(dict.fromkeys(case for tree in self.trees for case in cases(tree, ())))


def _without_not(truth: Number) -> Any:
    inner = truth.operands[0]
    if (
        truth.operation == "not_"
        and inner.operation in ("lt", "le")
        and float not in map(kind_of, inner.operands)
    ):
        return compute("le" if inner.operation == "lt" else "lt", *inner.operands[::-1])
    return truth


def _follows(rule: Callable[..., Any], arguments: tuple[Any, ...], general: Any) -> bool:
    """Raise unless the rule gives the shapes that it gave in general, and none has a negative size."""
    for wanted, found in zip(_shapes(general), _shapes(rule(*arguments)), strict=True):
        for a, b in zip(wanted, found, strict=True):
            if (symbols_in(a) or symbols_in(b)) and (a != b or a < 0):
                raise RuntimeError(f"it gives a shape of {found}, where the graph has {wanted}")
    return True


def _shapes(result: Any) -> list[tuple[Any, ...]]:
    results = result if isinstance(result, tuple) else (result,)
    return [each.shape for each in results if isinstance(each, Layout)]
