"""Keeps history right when a tensor is written in place, through a view or under one.

A write through a view is a new value of the whole base: the old value, with that part replaced. Every view
of the base then takes its history from the new value, which it does when it is next used, by going from the
base along the same path again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gradwell.core.autograd.nodes import Node, edge_of, set_history
from gradwell.core.autograd.ownership import is_unshared
from gradwell.core.examples import examples_of
from gradwell.core.layout import Layout
from gradwell.core.modes import enable_grad, modes
from gradwell.core.tensor import Tensor

# A linked list. It starts as `(None, the base's layout, the base's address)`, and each view adds
# `(the path so far, its primitive, its other operands, its parameters)`.
ViewPath: TypeAlias = tuple[Any, ...]


def unwind(path: ViewPath) -> tuple[Layout, int, list[ViewPath]]:
    steps = []
    while path[0] is not None:
        steps.append(path[1:])
        path = path[0]
    return path[1], path[2], steps[::-1]


def _follow(tensor: Tensor, path: ViewPath) -> Tensor:
    from gradwell.core.dispatch import apply  # which imports this module to record its writes

    start, _, steps = unwind(path)
    if tensor._layout is not start:  # the base has been reshaped in place since
        tensor = tensor.as_strided(start.shape, start.strides)
    for primitive, operands, parameters in steps:
        tensor = apply(primitive, (tensor, *operands), parameters)
    return tensor


def _require_same_base(view: Tensor, base: Tensor, path: ViewPath) -> None:
    start, address, _ = unwind(path)
    if base._storage is not view._storage or base._address != address or base._layout.span != start.span:
        raise RuntimeError(
            "This view's base has since been given other `.data`, so autograd can't follow a write between "
            "them. Take the view again."
        )


def _maker_of(view: Tensor) -> str:
    """What made a view that has no path from its base."""
    return "no_grad mode" if view._node is None else view._node.name()


def follow_base(view: Tensor) -> None:
    """Bring a view's history up to date with its base's."""
    base = view._base
    assert base is not None
    if base._node is not None and view._path is None:
        if not modes.grad_enabled:
            return
        raise RuntimeError(
            f"A view was created in {_maker_of(view)}, and its base has since been modified inplace with "
            "grad mode enabled. Take the view again, or clone it."
        )
    if base._node is not None and view._path is not None:
        _require_same_base(view, base, view._path)
        with enable_grad():
            node: Any = _follow(base, view._path)._node
        set_history(view, node)
        while node is not base._node:  # these stand for the write, whenever they are made
            node.moment = base._node.moment
            node = node.edges[0][0]
    view._base_node = base._node


def reshape_in_place(tensor: Tensor, reshape: Callable[[Tensor], Tensor]) -> None:
    """Give a tensor the layout and the history of a view of it that has the same elements."""
    if tensor.requires_grad and modes.grad_enabled == tensor.is_leaf:
        what = (
            "a leaf Variable that requires grad"
            if tensor.is_leaf
            else "a tensor with history, under no_grad,"
        )
        raise RuntimeError(f"{what} is being used in an in-place operation.")
    with enable_grad():
        view = reshape(tensor)
    tensor._layout = view._layout
    if examples_of(view):
        tensor._address = view._address
    tensor._counter.version += 1
    if tensor._base is not None:
        tensor._path = view._path
    if tensor._node is not None and view._node is not None:
        set_history(tensor, view._node)


def check_writable(target: Tensor) -> None:
    """Raise if autograd couldn't record a write into this tensor."""
    base = target._base
    owner = target if base is None else base
    if owner._node is None and owner._requires_grad:
        what = "a leaf Variable" if base is None else "a view of a leaf Variable"
        raise RuntimeError(
            f"{what} that requires grad is being used in an in-place operation. Write it under gw.no_grad()."
        )
    if base is not None:
        if target._path is None:
            raise RuntimeError(
                f"A view was created in {_maker_of(target)} and is being modified inplace with grad mode "
                "enabled. Write into a clone of it."
            )
        _require_same_base(target, base, target._path)
        if base._layout.repeats_elements:
            raise RuntimeError(
                "Autograd can't record a write into a view of overlapping memory. Clone it first."
            )


class CopySlices(Node):
    """The base after a write through a view. Its operands are the old base and the view's new value."""

    __slots__ = ("path",)

    def __init__(self, base: Tensor, path: ViewPath, written: tuple[Node, int]) -> None:
        super().__init__((edge_of(base), written), (base._layout,))
        self.path = path

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        in_place = not modes.grad_enabled and is_unshared(grads, 0)
        grad, layout = grads[0], self.layouts[0]
        assert grad is not None and layout is not None
        # The path holds for the base's own strides.
        whole = grad
        if not in_place or grad._layout is not layout:
            whole = grad.new_empty_strided(layout.shape, layout.strides).copy_(grad)
        part = _follow(whole, self.path)
        written = part.clone()
        part.zero_()
        return whole, written


def rewrite_history(target: Tensor, node: Node, output: int) -> None:
    """Note that a tensor now holds one result of `node`."""
    base = target._base
    if base is None:
        set_history(target, node, output)
    else:
        assert target._path is not None
        set_history(base, CopySlices(base, target._path, (node, output)))
