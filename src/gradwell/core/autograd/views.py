"""Keeps history right when a tensor is written in place, through a view or under one.

A write through a view is a new value of the whole base: the old value, with that part replaced. Every view
of the base then takes its history from the new value, which it does when it is next used, by going from the
base along the same path again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from gradwell.core.autograd.nodes import Node, edge_of, set_history
from gradwell.core.layout import Layout
from gradwell.core.modes import enable_grad
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor

# A linked list: the base's layout, or a shorter path with the next view's primitive, operands and parameters.
ViewPath: TypeAlias = "Layout | tuple[ViewPath, Primitive, Sequence[Any], tuple[Any, ...]]"


def _steps(path: ViewPath) -> tuple[Layout, list[tuple[Primitive, Sequence[Any], tuple[Any, ...]]]]:
    steps = []
    while isinstance(path, tuple):
        steps.append(path[1:])
        path = path[0]
    return path, steps[::-1]


def _follow(tensor: Tensor, path: ViewPath) -> Tensor:
    from gradwell.core.dispatch import apply  # which imports this module to record its writes

    for primitive, operands, parameters in _steps(path)[1]:
        tensor = apply(primitive, (tensor, *operands), parameters)
    return tensor


def _require_same_base(view: Tensor, base: Tensor, path: ViewPath) -> None:
    if base._layout is not _steps(path)[0] or base._storage is not view._storage:
        raise RuntimeError(
            "This view's base has since been reshaped in place or given other data, so autograd can't follow "
            "a write between them. Take the view again."
        )


def follow_base(view: Tensor) -> None:
    """Bring a view's history up to date with its base's."""
    base = view._base
    assert base is not None
    if view._path is None and view._node is not None:
        raise RuntimeError(
            f"{view._node.name()} returned a view, and its base has since been modified inplace, so the "
            "custom backward would no longer apply. Return a clone from `forward`."
        )
    if view._path is not None and base._node is not None:
        _require_same_base(view, base, view._path)
        with enable_grad():
            fresh = _follow(base, view._path)
        if fresh._node is not None:
            set_history(view, fresh._node)
    view._base_node = base._node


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
                "A view was created in no_grad mode and is being modified inplace with grad mode enabled. "
                "Take the view and write it in the same mode."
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
        grad, layout = grads[0], self.layouts[0]
        assert grad is not None and layout is not None
        # The path holds for the base's own strides.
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
