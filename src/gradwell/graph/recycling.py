"""The lines of a runner that give a small output the memory, or the very tensor, of an earlier call.

Either is taken only when nothing else refers to it, so no code can tell it from a new one. A storage's
reference count is read straight after it is, with no call in between at which another thread could run.
"""

from __future__ import annotations

from sys import getrefcount
from typing import Any

RECYCLED_BYTES = 64 << 10  # for all of one runner's outputs together


def _references_when_unheld(kept: list[Any]) -> int:
    storage = kept[0]
    return getrefcount(storage)


_UNHELD = _references_when_unheld([object()])  # measured, since versions of Python count differently


def take_storage(storage: str, kept: str, make: str) -> list[str]:
    """`kept` is a list of two: in `loss = step(x)`, the last call's result outlives the start of this one."""
    return [
        f"{storage} = {kept}[0]",
        f"if getrefcount({storage}) != {_UNHELD}:",
        f"    {storage} = {kept}[1]",
        f"    if getrefcount({storage}) != {_UNHELD}: {storage} = {make}()",
        f"    {kept}[:] = {storage}, {kept}[0]",
    ]


def take_gradient(tensor: str, owner: str, storage: str, kept: str, layout: str) -> list[str]:
    """Take the owner's old gradient from it, if that is still as `new_tensor` made it on the kept storage.

    It ends inside the branch where `tensor` is None, and the caller's next lines find a storage there.
    """
    is_as_new = [
        f"getrefcount({storage}) == {_UNHELD + 2}",  # as the tensor's storage, and as its counter
        f"getrefcount({tensor}) == {_UNHELD - 1}",  # no list has this one
        f"type({tensor}) is Tensor",
        f"{tensor}._storage is {storage}",
        f"{tensor}._counter is {storage}",
        f"{tensor}._address is {storage}.address",
        f"{tensor}._layout is {layout}",
        f"not {tensor}._requires_grad",
        *(f"{tensor}.{slot} is None" for slot in ("_grad", "_hooks", "_node", "_base", "__weakref__")),
        f"not {tensor}.__dict__",
    ]
    return [
        f"{tensor}, {owner}._grad, {storage} = {owner}._grad, None, {kept}[0]",
        f"if not ({' and '.join(is_as_new)}):",
        f"    {tensor} = None",
    ]
