"""Whole Jacobians: a derivative of `derivatives.py`, mapped over a basis."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from gradwell.core.tensor import Tensor
from gradwell.core.trees import leaves_of, map_tree, with_leaves
from gradwell.func.derivatives import Argnums, Recorded, chosen_arguments, float_leaves
from gradwell.ops.batching.mapping import vmap
from gradwell.ops.ranges import arange


def _starts(tensors: Sequence[Tensor]) -> list[int]:
    return [0, *itertools.accumulate(each.numel() for each in tensors)]


def over_basis(
    linear: Callable[[list[Tensor]], Any],
    tensors: Sequence[Tensor],
    chunk_size: int | None = None,
    randomness: str = "same",
) -> Any:
    """Map a function over the unit vectors of the space of these tensors, which it gets as a list."""
    starts, device = _starts(tensors), tensors[0].device

    def at(number: Tensor) -> Any:
        pieces = [arange(start, end, device=device) == number for start, end in itertools.pairwise(starts)]
        return linear([piece.to(like.dtype).view(like.shape) for piece, like in zip(pieces, tensors)])

    return vmap(at, randomness=randomness, chunk_size=chunk_size)(arange(starts[-1], device=device))


def reverse_blocks(
    rows: Sequence[Tensor], outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[list[Tensor]]:
    """The Jacobian of each output for each input, from each input's gradients over the outputs' basis."""
    return [
        [row.narrow(0, start, y.numel()).reshape((*y.shape, *x.shape)) for row, x in zip(rows, inputs)]
        for y, start in zip(outputs, _starts(outputs))
    ]


def _nested(blocks: Sequence[Sequence[Tensor]], run: Recorded, argnums: Argnums) -> Any:
    by_input = [with_leaves(run.primals, row) for row in blocks]
    return with_leaves(run.output, [row if isinstance(argnums, tuple) else row[0] for row in by_input])


def _require_real(name: str, run: Recorded) -> None:
    if any(each.is_complex() for each in (*run.inputs, *run.outputs)):
        raise RuntimeError(f"{name}: expected real inputs and results, but one is complex.")


def jacrev(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """The function that gives the Jacobian of `func` row by row, which suits few results of many inputs.

    Each block has the shape of a result followed by that of an input. `chunk_size` bounds how many rows are
    worked on at once. With `has_aux`, `func` returns `(output, aux)`, and the new function `(jacobian, aux)`.

    >>> gw.func.jacrev(gw.square)(gw.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"jacrev: chunk_size must be None or at least 1, not {chunk_size}.")

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        run = Recorded("jacrev", *chosen_arguments("jacrev", func, argnums, args, kwargs), has_aux)
        _require_real("jacrev", run)
        rows = over_basis(run.pull_back, run.outputs, chunk_size)
        jacobian = _nested(reverse_blocks(rows, run.outputs, run.inputs), run, argnums)
        return (jacobian, run.aux) if has_aux else jacobian

    return differentiated


def jacfwd(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Callable[..., Any]:
    """As `jacrev`, but column by column, which suits many results of few inputs. `randomness` is `vmap`'s."""

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        partial, primals = chosen_arguments("jacfwd", func, argnums, args, kwargs)
        inputs, runs = float_leaves("jacfwd", "inputs", primals), []

        def column(tangents: list[Tensor]) -> Any:
            runs.append(run := Recorded("jacfwd", partial, primals, has_aux))
            _require_real("jacfwd", run)
            return run.push_forward(tangents), [x for x in leaves_of(run.aux) if isinstance(x, Tensor)]

        (columns, auxes), run = over_basis(column, inputs, randomness=randomness), runs[0]
        blocks = [
            [
                each.narrow(0, start, x.numel()).movedim(0, -1).reshape((*y.shape, *x.shape))
                for x, start in zip(inputs, _starts(inputs))
            ]
            for each, y in zip(columns, run.outputs)
        ]
        jacobian, remaining = _nested(blocks, run, argnums), iter(auxes)
        aux = map_tree(lambda each: next(remaining)[0] if isinstance(each, Tensor) else each, run.aux)
        return (jacobian, aux) if has_aux else jacobian

    return differentiated


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives the second derivatives of `func`."""
    # Reverse over reverse, since a forward derivative here costs two backward passes.
    return jacrev(jacrev(func, argnums), argnums)
