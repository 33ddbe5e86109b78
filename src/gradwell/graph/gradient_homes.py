"""The memory in which a gradient stays while a branch or a loop changes it.

Autograd writes into a gradient only if nothing else refers to it. So a home is made before the block, and
inside it autograd gets a tensor of its own on that memory. Usually it comes back in the same place, and a
step that touches one slice has cost one slice.
"""

from __future__ import annotations

from collections.abc import Iterable

from gradwell.core.autograd.ownership import is_unshared
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.graph.joins import ZERO, write_into
from gradwell.graph.scopes import ORIGIN, cell_of, is_same_place, tensor_on
from gradwell.ops.creation import EMPTY, FULL


def take_home(grads: list[Tensor | None], index: int, layout: Layout) -> Tensor:
    """Take a gradient out of the list, or a copy if anything else can see it. None gives zeros."""
    is_own = grads[index] is not None and is_unshared(grads, index)
    grad, grads[index], layout = grads[index], None, layout.like()
    if grad is None:
        return apply(FULL, (0,), (layout,))
    if is_own and grad._layout is layout and grad._address is ORIGIN:
        return grad
    return apply(EMPTY, (), (layout,)).copy_(grad)


def handed_over(home: Tensor) -> Tensor:
    """The home's memory, as a tensor that autograd finds unshared."""
    return tensor_on(cell_of(home), home._layout)


def bring_home(pairs: Iterable[tuple[Tensor, Tensor | None]]) -> None:
    """Put each gradient in its home, all at once, since one may lie in another's."""
    given = [(home, grad if grad is None else modes.capture.traced(grad)) for home, grad in pairs]
    moves = [(home, grad) for home, grad in given if grad is None or not is_same_place(home, grad)]
    cells = {cell_of(home) for home, _ in moves}
    values = [ZERO if grad is None else grad.clone() if cell_of(grad) in cells else grad for _, grad in moves]
    for (home, _), value in zip(moves, values):
        write_into(home, value)
