"""`Function`: an operation whose forward and backward a user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from gradwell.core.autograd.nodes import Node, Saved, already_released, edge_of, set_history
from gradwell.core.autograd.views import check_writable, rewrite_history
from gradwell.core.examples import level_of
from gradwell.core.modes import as_captured, modes, no_grad
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import zeros


class FunctionCtx:
    """What `forward` leaves for `backward`. It takes any other attribute too."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.to_save: tuple[Tensor | None, ...] = ()
        self.dirty_tensors: tuple[Tensor, ...] = ()
        self.non_differentiable: tuple[Tensor, ...] = ()
        self.materialize_grads = True
        self.saved_tensors: tuple[Tensor | None, ...]  # set while `backward` runs

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, as `saved_tensors`. Changing one in place before then is an error."""
        for position, tensor in enumerate(tensors):
            if tensor is not None and not isinstance(tensor, Tensor):
                raise TypeError(
                    f"save_for_backward can only save tensors, but {position} is {type(tensor).__name__}."
                )
        self.to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keeps nothing: forward derivatives are worked out from `backward`, and `jvp` is never called."""

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Say that `forward` changed these inputs in place. It must also return them."""
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Say that no gradient flows through these results."""
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None rather than zeros for a result that has no gradient."""
        self.materialize_grads = value


class _FunctionNode(Node):
    __slots__ = ("context", "function", "input_layouts", "result_layouts", "saved")

    def __init__(self, function: type[Function], inputs: Sequence[Any]) -> None:
        super().__init__([edge_of(each) if isinstance(each, Tensor) else None for each in inputs], ())
        self.function = function
        self.context = FunctionCtx(tuple(edge is not None for edge in self.edges))
        self.input_layouts = [each._layout if isinstance(each, Tensor) else None for each in inputs]
        self.result_layouts: list[Any] = []
        self.saved: list[Saved | None] | None = []

    def name(self) -> str:
        return self.function.__name__ + "Backward"

    def take_results(self, results: list[Any], inputs: Sequence[Any]) -> None:
        """Give the results their history. One that is also an input, or another result, becomes a view."""
        context, layouts = self.context, []
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        for index, result in enumerate(results):
            is_tensor = isinstance(result, Tensor)
            self.result_layouts.append(result._layout if is_tensor else None)
            flows = (
                is_tensor
                and result.dtype.is_differentiable
                and not _among(result, context.non_differentiable)
            )
            layouts.append(result._layout if flows else None)
            if flows and _among(result, context.dirty_tensors):
                check_writable(result)
                rewrite_history(result, self, index)
            elif is_tensor:
                if _among(result, tensors) or result.requires_grad:
                    with no_grad():
                        result = results[index] = result.view_as(result)
                elif not any(result._storage is each._storage for each in tensors):
                    result._base = None  # a view of something that only `forward` ever saw
                if flows:
                    set_history(result, self, index)
        self.layouts = layouts

    def save(self, results: Sequence[Any]) -> None:
        def keep(tensor: Tensor) -> Saved:
            edge_of(tensor)  # brings a view's history up to date
            return Saved(
                tensor, next((index for index, result in enumerate(results) if result is tensor), None)
            )

        self.saved = [None if tensor is None else keep(tensor) for tensor in self.context.to_save]
        self.context.to_save = self.context.dirty_tensors = self.context.non_differentiable = ()

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        if self.saved is None:
            raise already_released(self)
        context = self.context
        if context.materialize_grads:
            pairs = zip(grads, self.result_layouts)
            grads = [
                zeros(layout.shape, dtype=layout.dtype, device=layout.device)
                if grad is None and layout
                else grad
                for grad, layout in pairs
            ]
        context.saved_tensors = tuple(None if saved is None else saved.unpack(self) for saved in self.saved)
        try:
            returned = as_captured(self.function.backward)(context, *grads)
        finally:
            del context.saved_tensors
        gradients = list(returned) if isinstance(returned, tuple) else [returned]
        self._check(gradients)
        return gradients

    def _check(self, gradients: Sequence[Any]) -> None:
        count, name = len(self.edges), self.name()
        if len(gradients) < count or any(extra is not None for extra in gradients[count:]):
            raise RuntimeError(
                f"function {name} returned an incorrect number of gradients (expected {count}, got "
                f"{len(gradients)})"
            )
        for position, (gradient, layout, edge) in enumerate(zip(gradients, self.input_layouts, self.edges)):
            if gradient is None:
                continue
            if layout is None:
                raise RuntimeError(
                    f"function {name} returned a gradient at position {position}, for a non-tensor."
                )
            if not isinstance(gradient, Tensor):
                raise TypeError(f"function {name} returned {type(gradient).__name__} at position {position}.")
            sizes = zip(layout.shape[::-1], gradient.shape[::-1])
            if edge and (gradient.ndim < layout.ndim or any(own not in (1, given) for own, given in sizes)):
                raise RuntimeError(
                    f"Function {name} returned an invalid gradient at index {position} - got "
                    f"{list(gradient.shape)} but expected shape compatible with {list(layout.shape)}"
                )

    def release(self) -> None:
        if self.saved:
            self.saved = None


def _among(tensor: Tensor, tensors: Sequence[Tensor]) -> bool:
    return any(tensor is each for each in tensors)


class Function:
    """Subclass this with static `forward` and `backward` methods, and call `apply`.

    >>> class Cube(gw.autograd.Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x * x * x
    ...
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         (x,) = ctx.saved_tensors
    ...         return grad * 3 * x * x
    >>> x = gw.tensor(2.0, requires_grad=True)
    >>> gw.autograd.grad(Cube.apply(x), x)
    (tensor(12.),)
    """

    @staticmethod
    def forward(*arguments: Any, **keywords: Any) -> Any:
        """Compute the results. It takes `ctx` first, unless the class defines `setup_context`."""
        raise NotImplementedError("You must implement the forward function for custom autograd.Function.")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Fill `ctx` apart from `forward`."""
        raise NotImplementedError("setup_context is not implemented.")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """From a gradient for each result, give one for each input, or None."""
        raise NotImplementedError("You must implement the backward function for custom autograd.Function.")

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        if cls.setup_context is not Function.setup_context:  # which also sees the defaults
            bound = inspect.signature(cls.forward).bind(*inputs)
            bound.apply_defaults()
            inputs = bound.args
        node = _FunctionNode(cls, inputs)
        context = node.context
        level = level_of(inputs) if modes.interceptors else None
        with no_grad():
            if level and hasattr(cls, "vmap"):
                output = level.apply_rule(cls.vmap, inputs)
                cls.setup_context(context, inputs, output)
            elif cls.setup_context is Function.setup_context:
                output = as_captured(cls.forward)(context, *inputs)
            else:
                output = as_captured(cls.forward)(*inputs)
                cls.setup_context(context, inputs, output)
        originals = output if isinstance(output, tuple) else (output,)
        for tensor in context.dirty_tensors:
            if not _among(tensor, originals):
                raise RuntimeError(f"{cls.__name__} marked a tensor as dirty, and must return it.")
            tensor._counter.version += 1
        if modes.capture:
            modes.capture.flow.note_gap(f"the `backward` of `{cls.__name__}`", inputs, originals)
        results = list(originals)
        if modes.grad_enabled and any(context.needs_input_grad):
            node.take_results(results, inputs)
            node.save(results)
            if level:
                level.bridge(node, inputs, results)
        else:
            for index, result in enumerate(results):
                if (
                    isinstance(result, Tensor)
                    and result.requires_grad
                    and not _among(result, context.dirty_tensors)
                ):
                    results[index] = result.detach()
        return tuple(results) if isinstance(output, tuple) else results[0]


class _Refusal(Node):
    __slots__ = ()

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        raise RuntimeError(
            "trying to differentiate twice a function that was marked with @once_differentiable"
        )


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a `backward` that can't itself be differentiated, so that trying to raises."""

    @functools.wraps(backward)
    def run(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            returned = backward(ctx, *grads)
        used = [each for each in (*grads, *ctx.saved_tensors) if each is not None]
        edges = [edge_of(each) for each in used]
        if not modes.grad_enabled or not any(edges):
            return returned
        gradients = [
            each.detach() if isinstance(each, Tensor) else each
            for each in (returned if isinstance(returned, tuple) else (returned,))
        ]
        refusal = _Refusal(edges, [getattr(each, "_layout", None) for each in gradients])
        for index, gradient in enumerate(gradients):
            if isinstance(gradient, Tensor):
                set_history(gradient, refusal, index)
        if level := level_of(used):
            level.bridge(refusal, used, gradients)
        return tuple(gradients)

    return run
