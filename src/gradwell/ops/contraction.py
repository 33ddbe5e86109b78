"""Einstein summation, as a chain of matrix products."""

from __future__ import annotations

import itertools
import math
import operator
import string
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gradwell.core.shapes import Ints
from gradwell.core.tensor import Tensor
from gradwell.ops.matmul import matmul

__all__ = ["einsum"]

# A label is a letter's place here, or else negative: a dimension under "...", counted from its end.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_GUESSED_SIZE = 64  # of a named dimension, so that one order of products serves all its sizes


class _Term(NamedTuple):
    tensor: Tensor
    labels: Ints  # one for each dimension

    def ordered(self, labels: Iterable[int]) -> Tensor:
        order = tuple(self.labels.index(label) for label in labels)
        return self.tensor if order == tuple(range(len(order))) else self.tensor.permute(order)


def _labels(subscripts: str, hidden: int, where: str) -> Ints:
    """`hidden` is the number of dimensions that "..." stands for."""
    before, dots, after = subscripts.partition("...")
    if wrong := [each for each in before + after if each not in _LETTERS]:
        raise RuntimeError(
            f"einsum: {where} has the subscript {wrong[0]!r}. There can be letters, and one '...'."
        )
    return (*map(_LETTERS.index, before), *range(-hidden if dots else 0, 0), *map(_LETTERS.index, after))


@lru_cache(maxsize=1024)
def _parse(equation: str, ndims: Ints) -> tuple[tuple[Ints, ...], Ints]:
    """The labels of each operand, and those of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    parts = left.split(",")
    if len(parts) != len(ndims):
        raise RuntimeError(f"einsum: {equation!r} names {len(parts)} operands, but there are {len(ndims)}.")
    inputs = []
    for place, (part, ndim) in enumerate(zip(parts, ndims)):
        inputs.append(_labels(part, max(ndim - len(part) + 3, 0), f"operand {place}"))
        if len(inputs[-1]) != ndim:
            raise RuntimeError(f"einsum: {part!r} doesn't fit the {ndim} dimensions of operand {place}.")
    used = [label for labels in inputs for label in labels]
    if not arrow:
        return tuple(inputs), tuple(sorted({each for each in used if each < 0 or used.count(each) == 1}))
    output = _labels(right, -min([0, *used]), "the result")
    for label in output:
        if label not in used or output.count(label) > 1:
            problem = "twice" if label in used else "that no operand has"
            raise RuntimeError(f"einsum: the result has a subscript {problem}: {_LETTERS[label]!r}.")
    return tuple(inputs), output


def _spelled(sublist: Iterable[Any]) -> str:
    def letter(label: Any) -> str:
        if not 0 <= operator.index(label) < len(_LETTERS):
            raise ValueError(f"einsum: a subscript must be from 0 to {len(_LETTERS) - 1}, and not {label}.")
        return _LETTERS[label]

    return "".join("..." if each is Ellipsis else letter(each) for each in sublist)


def _name(label: int) -> str:
    return repr(_LETTERS[label] if label >= 0 else "...")


def _on_diagonals(tensor: Tensor, labels: Ints) -> _Term:
    """The view in which no label stands twice."""
    for first, second in itertools.combinations(range(len(labels)), 2):
        if (label := labels[first]) == labels[second]:
            if tensor.shape[first] != tensor.shape[second]:
                raise RuntimeError(
                    f"einsum: {_name(label)} stands for two sizes in one operand: {tuple(tensor.shape)}."
                )
            others = [each for dim, each in enumerate(labels) if dim not in (first, second)]
            return _on_diagonals(tensor.diagonal(0, first, second), (*others, label))
    return _Term(tensor, labels)


def _sizes(terms: Sequence[_Term]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for place, (tensor, labels) in enumerate(terms):
        for label, size in zip(labels, tensor.shape):
            if (known := sizes.setdefault(label, size)) == size or size == 1:
                continue
            if known != 1:
                raise RuntimeError(
                    f"einsum: {_name(label)} has size {size} in operand {place}, and {known} before it."
                )
            sizes[label] = size
    return sizes


def _reduced(term: _Term, wanted: Collection[int], sizes: Mapping[int, int]) -> _Term:
    """The term summed over the labels that aren't wanted, and without those along which it is broadcast."""
    tensor, labels = term
    if stretched := [dim for dim, each in enumerate(labels) if tensor.shape[dim] != sizes[each]]:
        tensor = tensor.squeeze(stretched)
        labels = tuple(each for dim, each in enumerate(labels) if dim not in stretched)
    if summed := [dim for dim, each in enumerate(labels) if each not in wanted]:
        tensor = tensor.sum(summed, dtype=tensor.dtype)
    return _Term(tensor, tuple(each for each in labels if each in wanted))


def _contract(a: _Term, b: _Term, wanted: Collection[int], sizes: Mapping[int, int]) -> _Term:
    """The product of two terms, summed over the labels that they share and that aren't wanted."""
    shared = [each for each in a.labels if each in b.labels]
    batch, inner = ([each for each in shared if (each in wanted) is is_kept] for is_kept in (True, False))
    rows, columns = ([each for each in term.labels if each not in shared] for term in (a, b))
    if not inner or not (rows or columns):
        labels = (*a.labels, *columns)
        spread = b.ordered([*shared, *columns]).reshape([sizes[x] if x in b.labels else 1 for x in labels])
        product = a.tensor[(..., *[None] * len(columns))] * spread
        return _reduced(_Term(product, labels), wanted, sizes)

    def matrices(term: _Term, *groups: list[int]) -> Tensor:
        merged = [math.prod(sizes[each] for each in group) for group in groups]
        return term.ordered(itertools.chain(batch, *groups)).reshape(*map(sizes.__getitem__, batch), *merged)

    labels = (*batch, *rows, *columns)
    product = matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    return _Term(product.view([sizes[each] for each in labels]), labels)


def _wanted(terms: Sequence[_Term], output: Ints, *without: int) -> set[int]:
    return set(output).union(*(term.labels for at, term in enumerate(terms) if at not in without))


def _best_pair(terms: Sequence[_Term], output: Ints, sizes: Mapping[int, int]) -> tuple[int, int]:
    """Of the pairs with a label in common, the one whose product shrinks most, and then costs least."""

    def count(labels: Iterable[int]) -> int:
        return math.prod(sizes[each] if type(sizes[each]) is int else _GUESSED_SIZE for each in labels)

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        a, b = (set(terms[at].labels) for at in pair)
        growth = count((a | b) & _wanted(terms, output, *pair)) - count(a) - count(b)
        return a.isdisjoint(b), growth, count(a | b)

    return min(itertools.combinations(range(len(terms)), 2), key=cost) if len(terms) > 2 else (0, 1)


def _sums_one_alone(terms: Sequence[_Term], output: Ints, sizes: Mapping[int, int]) -> bool:
    """Whether PyTorch would call `sum` on an operand, which makes integers int64."""
    lone = [x for at, term in enumerate(terms) for x in term.labels if x not in _wanted(terms, output, at)]
    return any(len(terms) == 1 or sizes[each] != 1 for each in lone)


def contracted(operands: Sequence[Tensor], inputs: Sequence[Ints], output: Ints) -> Tensor:
    """`einsum`, with a tuple of labels for each operand and for the result."""
    terms = list(map(_on_diagonals, operands, inputs))
    sizes = _sizes(terms)
    terms = [_reduced(term, sizes, sizes) for term in terms]
    if not any(each.dtype.is_differentiable for each in operands) and _sums_one_alone(terms, output, sizes):
        terms = [_Term(tensor.long(), labels) for tensor, labels in terms]
    terms = [_reduced(term, _wanted(terms, output, at), sizes) for at, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = _best_pair(terms, output, sizes)
        terms[first] = _contract(terms[first], terms[second], _wanted(terms, output, first, second), sizes)
        del terms[second]
    return terms[0].tensor.permute([terms[0].labels.index(each) for each in output])


def einsum(*args: Any) -> Tensor:
    """Sums of products, with a letter for each dimension. Letters that the result lacks are summed over.

    Without "->", the result has the letters that appear once, in alphabetical order. "..." stands for
    dimensions that are broadcast. In place of an equation, each operand may be followed by a list of
    integers. Three or more operands are multiplied in an order that keeps the products small.

    >>> gw.einsum("bij,bjk->bik", gw.ones(5, 2, 3), gw.ones(5, 3, 4)).shape
    gradwell.Size([5, 2, 4])
    """
    if len(args) < 2:
        raise ValueError("einsum needs an equation and an operand, or an operand and its list of subscripts.")
    equation, *operands = args
    if isinstance(equation, Tensor):
        equation, operands = ",".join(map(_spelled, args[1::2])), list(args[:-1:2])
        equation += "->" + _spelled(args[-1]) if len(args) % 2 else ""
    elif len(operands) == 1 and isinstance(operands[0], tuple | list):
        operands = list(operands[0])
    if not isinstance(equation, str) or not all(isinstance(each, Tensor) for each in operands):
        found = ", ".join(type(each).__name__ for each in (equation, *operands))
        raise TypeError(f"einsum: expected an equation and tensors, but got {found}.")
    return contracted(operands, *_parse(equation, tuple(each.ndim for each in operands)))
