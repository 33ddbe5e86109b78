"""Calling a module: `forward`, and the hooks around it and around its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradwell.core.autograd.nodes import Node, edge_of, set_history
from gradwell.core.hooks import RemovableHandle
from gradwell.core.modes import as_captured, modes
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.nn.modules.compiled import compile_in_place, with_captured_forward

CALL_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")

Hook = Callable[..., Any]
Gradients = tuple[Tensor | None, ...]


class _Options(NamedTuple):
    """A forward hook that was registered with options."""

    hook: Hook
    with_kwargs: bool = False
    always_call: bool = False


def _with_options(table: dict[int, Any]) -> list[_Options]:
    """A list, since a hook may remove itself."""
    return [each if isinstance(each, _Options) else _Options(each) for each in table.values()]


def _add_hook(table: dict[int, Any], hook: Hook, prepend: bool, *options: bool) -> RemovableHandle:
    handle = RemovableHandle.add(table, _Options(hook, *options) if any(options) else hook)
    for earlier in list(table)[:-1] if prepend else ():
        table[earlier] = table.pop(earlier)
    return handle


class _Tap(Node):
    """Passes some values through, and shows their gradients to a callback, which may replace them."""

    def __init__(self, values: Sequence[Any], callback: Callable[[Gradients], Gradients]) -> None:
        edges = [edge_of(value) if isinstance(value, Tensor) else None for value in values]
        super().__init__(edges, [edge and value._layout for edge, value in zip(edges, values)])
        self.callback = callback

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        return self.callback(tuple(grads))

    def name(self) -> str:
        return "ModuleHookBackward"


def _tapped(values: Sequence[Any], callback: Callable[[Gradients], Gradients]) -> list[Any]:
    tap, results = _Tap(values, callback), list(values)
    for index, value in enumerate(values):
        if tap.edges[index] is not None:
            alias = results[index] = value.detach()
            # A view without a path refuses in-place writes, which would go behind the back of `value`.
            alias._base = value if value._base is None else value._base
            alias._path, alias._base_node = None, alias._base._node
            set_history(alias, tap, index)
    return results


class _GradientWatch:
    """Runs the backward hooks of one call, from a tap on its inputs and a tap on its outputs."""

    def __init__(self, module: Hookable) -> None:
        self.module = module
        self.pre_hooks = list(module._backward_pre_hooks.values())
        self.hooks = list(module._backward_hooks.values())
        self.grad_output: Gradients | None = None
        self.input_count, self.inputs_need_gradients = 0, False

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self.input_count = len(args)
        self.inputs_need_gradients = any(isinstance(each, Tensor) and each.requires_grad for each in args)
        return tuple(_tapped(args, self._after)) if self.hooks else args

    def watch_outputs(self, result: Any) -> Any:
        if isinstance(result, Tensor):
            return _tapped([result], self._before)[0]
        if not isinstance(result, tuple):
            raise TypeError(
                f"Backward hooks need a module that returns a tensor or a tuple, and "
                f"{type(self.module).__name__} returned a {type(result).__name__}."
            )
        return getattr(result, "_make", type(result))(_tapped(result, self._before))

    def _run(self, hooks: list[Hook], grads: Gradients, *others: Gradients) -> Gradients:
        for hook in hooks:
            if (given := as_captured(hook)(self.module, grads, *others)) is not None:
                if len(given) != len(grads):
                    raise RuntimeError(f"A backward hook returned {len(given)} gradients for {len(grads)}.")
                grads = tuple(given)
        return grads

    def _before(self, grads: Gradients) -> Gradients:
        grads = self._run(self.pre_hooks, grads)
        self.grad_output = grads if self.hooks else None
        if not self.inputs_need_gradients:
            self._after((None,) * self.input_count)
        return grads

    def _after(self, grads: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        return grads if grad_output is None else self._run(self.hooks, grads, grad_output)


class Hookable:
    """The part of `Module` that is called."""

    _forward_pre_hooks: dict[int, Any]
    _forward_hooks: dict[int, Any]
    _backward_pre_hooks: dict[int, Any]
    _backward_hooks: dict[int, Any]

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes. Call the module itself, not this, so that its hooks run."""
        raise NotImplementedError(
            f'Module [{type(self).__name__}] is missing the required "forward" function'
        )

    forward: Callable[..., Any] = _missing_forward  # a variable, so that subclasses may have any signature

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._forward_hooks or self._forward_pre_hooks or self._backward_hooks or self._backward_pre_hooks:
            return self._call_with_hooks(args, kwargs)
        return (as_captured(self.forward) if modes.capture else self.forward)(*args, **kwargs)

    _with_captured_forward = with_captured_forward  # how `gw.compile` knows a module

    def compile(self, **options: Any) -> None:
        """`gw.compile`, in place."""
        compile_in_place(self, options)

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def after(each: _Options) -> Any:
            return as_captured(each.hook)(self, args, *[kwargs] * each.with_kwargs, result)

        result = watch = pending = None
        try:
            for each in _with_options(self._forward_pre_hooks):
                args, kwargs = self._run_pre_hook(each, args, kwargs)
            if (self._backward_hooks or self._backward_pre_hooks) and modes.grad_enabled:
                watch = _GradientWatch(self)
                args = watch.watch_inputs(args)
            result = as_captured(self.forward)(*args, **kwargs)
            pending = _with_options(self._forward_hooks)
            while pending:
                if (given := after(pending.pop(0))) is not None:
                    result = given
        except Exception:
            for each in _with_options(self._forward_hooks) if pending is None else pending:
                try:
                    if each.always_call:
                        after(each)
                except Exception as error:
                    warn(f"A forward hook raised while handling an error: {error!r}")
            raise
        return result if watch is None else watch.watch_outputs(result)

    def _run_pre_hook(
        self, each: _Options, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = as_captured(each.hook)(self, args, *[kwargs] * each.with_kwargs)
        if given is None:
            return args, kwargs
        if not each.with_kwargs:
            return given if isinstance(given, tuple) else (given,), kwargs
        if not isinstance(given, tuple) or len(given) != 2:
            raise RuntimeError(f"A forward pre-hook must return None or (args, kwargs), but got {given!r}.")
        return given

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. What it returns replaces the arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and returns both or None.
        """
        return _add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns replaces the output.

        `with_kwargs` puts `kwargs` after `args`. With `always_call` it runs even if `forward` raises.
        """
        return _add_hook(self._forward_hooks, hook, prepend, with_kwargs, always_call)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` before the module's backward pass. It may return a new one."""
        return _add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` after the module's backward pass.

        It may return a new `grad_input`. The module's inputs and outputs can't be changed in place meanwhile.
        """
        return _add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """Not supported: PyTorch has deprecated it, since it sees only the module's last operation."""
        raise NotImplementedError("register_backward_hook isn't supported. Use register_full_backward_hook.")
