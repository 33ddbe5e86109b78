"""The methods through which a tensor takes part in autograd."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from gradwell.core.autograd import engine
from gradwell.core.autograd.accumulation import call_hook
from gradwell.core.autograd.nodes import Hook, LeafHooks
from gradwell.core.autograd.views import follow_base
from gradwell.core.examples import examples_of
from gradwell.core.hooks import RemovableHandle
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import attach, method

attach("_follow_base", follow_base)


@method
def backward(
    input: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: engine.Tensors | None = None,
) -> None:
    """Add this tensor's gradient to the `.grad` of every leaf that it depends on."""
    engine.backward(input, gradient, retain_graph, create_graph, inputs)


def _require_gradient(input: Tensor, action: str) -> None:
    if not input.requires_grad:
        raise RuntimeError(f"cannot {action} on a tensor that doesn't require gradient")


def _leaf_hooks(leaf: Tensor) -> LeafHooks:
    leaf._hooks = leaf._hooks or LeafHooks()
    return leaf._hooks


@method
def retain_grad(input: Tensor) -> None:
    """Have `backward` fill this tensor's `.grad`, although it isn't a leaf."""
    _require_gradient(input, "retain_grad")
    if examples_of(input):
        raise RuntimeError("retain_grad can't be called inside vmap: `.grad` holds one example.")
    if (node := input.grad_fn) is not None:
        node.retained = {**(node.retained or {}), input._output: weakref.ref(input)}


@method
def register_hook(input: Tensor, hook: Hook) -> RemovableHandle:
    """Call `hook(grad)` on this tensor's gradient. A tensor that it returns takes the gradient's place."""
    _require_gradient(input, "register a hook")
    node = input.grad_fn
    if node is None:
        return RemovableHandle.add(_leaf_hooks(input).on_gradient, hook)
    if node.hooks is None:
        node.hooks = {}
    entry, hooks = (input._output, hook), node.hooks
    if (examples := examples_of(input)) and examples.whole.requires_grad:  # for gradients taken outside vmap

        def unless_removed(grad: Tensor) -> Tensor:
            changed = call_hook(hook, grad) if any(each is entry for each in hooks.values()) else None
            return grad if changed is None else changed

        register_hook(examples.whole, examples.level.on_wholes(unless_removed))
    return RemovableHandle.add(hooks, entry)


@method
def register_post_accumulate_grad_hook(input: Tensor, hook: Callable[[Tensor], Any]) -> RemovableHandle:
    """Call `hook(tensor)` on a leaf, each time that `backward` has updated its `.grad`."""
    _require_gradient(input, "register a hook")
    if not input.is_leaf:
        raise RuntimeError("post accumulate grad hooks cannot be registered on non-leaf tensors")
    return RemovableHandle.add(_leaf_hooks(input).after_accumulating, hook)
