"""The interceptor of one `vmap`.

An operation on examples is checked by its own shape rule, so errors speak of one example's shapes, and the
results get the strides that one example's would have. The whole batch is then computed by the primitive's
batching rule; or else by its definition, whose operations are batched in turn; or else example by example.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from gradwell.core import dtypes
from gradwell.core.autograd.nodes import Node, Origin, edge_of, next_number, set_history
from gradwell.core.autograd.recording import record, record_write
from gradwell.core.dispatch import Call, apply, intercepting
from gradwell.core.emulation import emulator_for
from gradwell.core.examples import Examples, Level, NeedsOneExample, examples_of, level_of
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.plans import infer_call, mark_as_view
from gradwell.core.primitive import View
from gradwell.core.tensor import Tensor, new_tensor
from gradwell.core.trees import leaves_of, matching_leaves, with_leaves
from gradwell.ops.autocasting import autocasting, narrow_products
from gradwell.ops.batching import unsharing
from gradwell.ops.batching.calls import BatchedCall, empty_batch, one_by_one
from gradwell.ops.batching.rules import rule_for
from gradwell.ops.distributions import INTEGER
from gradwell.ops.dropout import DROPOUT
from gradwell.ops.generators import COUNT_DRAW
from gradwell.ops.interchange import HOST_READ


class Batching(Level):
    def __init__(self, size: int, randomness: str) -> None:
        self.size, self.randomness = size, randomness
        self.birth = next_number()

    # Between whole batches and the tensors that stand for their examples

    def maps(self, value: Any) -> bool:
        return (examples := examples_of(value)) is not None and examples.level is self

    def whole_of(self, value: Any) -> Any:
        """The batch behind a mapped tensor. Anything else stays as it is."""
        return value._address.whole if self.maps(value) else value

    def _stand_for(self, whole: Tensor, layout: Layout) -> Tensor:
        address: Any = Examples(self, whole, 0)
        if modes.capture and layout.dtype.is_differentiable:  # it detaches what needs no gradient just now
            modes.capture.flow.note_gap_everywhere("`vmap`")
        return new_tensor(layout, unsharing.storage_for(layout), address, whole._counter)

    def enter(self, whole: Tensor, layout: Layout | None = None) -> Tensor:
        """An example of a batch. It requires a gradient if the batch does, since operations go by that."""
        layout = layout or whole._layout.viewed(whole._layout.shape[1:], whole._layout.strides[1:])
        example = self._stand_for(whole, layout)
        if whole.requires_grad:
            set_history(example, Origin(layout))
        return example

    def leave(self, tensor: Tensor) -> Tensor:
        """The batch, even if all examples share the tensor. Call it outside this level."""
        return self.whole_of(tensor) if self.maps(tensor) else tensor.expand(self.size, *tensor.shape)

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Autocast has to change an operation's dtypes before this checks them, so it moves further in."""
        outer = modes.interceptors
        modes.interceptors = (*[each for each in outer if each is not narrow_products], self)
        try:
            with autocasting(modes.autocast):
                yield
        finally:
            modes.interceptors = outer

    @contextmanager
    def outside(self) -> Iterator[None]:
        active = modes.interceptors
        modes.interceptors = active[: active.index(self)]
        try:
            yield
        finally:
            modes.interceptors = active

    def own(self, tensors: Any) -> None:
        for tensor in tensors:
            if isinstance(tensor, Tensor):
                unsharing.note_new(tensor)

    # Operations

    def __call__(self, call: Call) -> Any:
        primitive = call.primitive
        if primitive is COUNT_DRAW and self.randomness == "error":
            raise RuntimeError(
                "vmap: the function draws random numbers, and randomness='error'. Pass "
                "randomness='different' for a draw in each example, or 'same' for one that they share."
            )
        is_random = primitive.operand_names[:1] == ("ticket",)
        if is_random and self.randomness == "different" and not self.maps(call.operands[0]):
            return self._draw(call)
        if not any(map(self.maps, (*call.operands, *call.into))):
            results = call.run()
            if isinstance(primitive, View):
                unsharing.note_view(results)
            elif not call.into:
                self.own(_listed(results))
            return results
        if primitive is HOST_READ:
            raise NeedsOneExample
        with intercepting(self), autocasting(None):  # recording may run operations on examples
            return self._apply(call)

    def _apply(self, call: Call) -> Any:
        primitive, operands, parameters, into = call.primitive, call.operands, call.parameters, call.into
        if primitive.updates and not into:
            into = (operands[0].clone(),)
            return apply(primitive, (*into, *operands[1:]), parameters, into)
        is_tracked = modes.grad_enabled and any(
            isinstance(each, Tensor) and each.requires_grad for each in operands
        )
        if is_tracked and primitive.derivatives is None and primitive.definition is not None and not into:
            return primitive.definition(*operands, **primitive.keywords(parameters))
        if emulate := emulator_for(primitive, operands, parameters, into):
            return emulate(primitive, operands, parameters, into)
        if into:
            return self._write(call, is_tracked)
        batched = self._describe(call)
        with self.outside():
            wholes = self._compute(batched)
        if isinstance(primitive, View):
            results: Any = self._view(primitive, call, batched, wholes[0])
        else:
            results = self._results(batched, wholes)
        if is_tracked:
            record(primitive, operands, parameters, results)
        return results

    def _describe(self, call: Call) -> BatchedCall:
        primitive, operands, parameters, into = call.primitive, call.operands, call.parameters, call.into
        layouts = [
            x._layout if isinstance(x, Tensor) else None if x is None else x.__class__ for x in operands
        ]
        if modes.capture:
            inferred = modes.capture.infer(primitive, operands, parameters, into)
        else:
            inferred = infer_call(primitive, layouts, parameters, tuple(each._layout for each in into))
        wholes, targets = [*map(self.whole_of, operands)], tuple(map(self.whole_of, into))
        is_mapped = [*map(self.maps, operands)]
        return BatchedCall(primitive, wholes, parameters, targets, self.size, is_mapped, layouts, inferred)

    def _compute(self, call: BatchedCall) -> tuple[Any, ...]:
        rule = rule_for(call.primitive)
        results = rule(call) if rule else NotImplemented
        if results is NotImplemented and call.primitive.definition is not None and not call.into:
            with suppress(NeedsOneExample):  # the definition reads data, which the kernel may not need to
                results = self._by_definition(call)
        return _listed(one_by_one(call) if results is NotImplemented else results)

    def _by_definition(self, call: BatchedCall) -> tuple[Any, ...]:
        assert call.primitive.definition is not None
        operands = [
            self.enter(operand, layout) if is_mapped else operand
            for operand, is_mapped, layout in zip(call.operands, call.is_mapped, call.layouts)
        ]
        with intercepting(self):
            results = _listed(call.primitive.definition(*operands, **call.keywords))
        is_tracked = modes.grad_enabled and any(isinstance(x, Tensor) and x.requires_grad for x in operands)
        flowing = call.primitive.differentiable if is_tracked else 0
        wholes = [layout and self.leave(result) for result, layout in zip(results, call.results)]
        return tuple(x if x is None or at < flowing else x.detach() for at, x in enumerate(wholes))

    def _results(self, call: BatchedCall, wholes: Sequence[Any]) -> Any:
        taken = [each._storage for each in call.operands if isinstance(each, Tensor)]
        results: list[Tensor | None] = []
        for whole, layout in zip(wholes, call.results):
            if layout is None:
                results.append(None)
                continue
            with self.outside():
                whole = _laid_out(whole, self.size, layout, any(whole._storage is each for each in taken))
            taken.append(whole._storage)
            results.append(self._stand_for(whole, layout))
        return tuple(results) if isinstance(call.inferred, tuple) else results[0]

    def _view(self, primitive: View, call: Call, batched: BatchedCall, whole: Tensor) -> Tensor:
        source, layout = call.operands[0], batched.results[0]
        shift = batched.results[1] * call.operands[1] if len(batched.results) > 1 else 0
        address: Any = Examples(self, whole, source._address.offset + shift * layout.dtype.itemsize)
        view = new_tensor(layout, source._storage, address, source._counter)
        if primitive.differentiable:
            mark_as_view(view, primitive, call.operands, call.parameters)
        return view

    def _write(self, call: Call, is_tracked: bool) -> Any:
        primitive, into = call.primitive, call.into
        for target in into:
            if not self.maps(target):
                with self.outside():
                    unsharing.unshare(primitive.name, target, self, self.size, self.birth)
            if target._base is not None and target._base._requires_grad:
                is_tracked = modes.grad_enabled
        batched = self._describe(call)
        finish = record_write(primitive, call.operands, call.parameters, into) if is_tracked else None
        versions = [target._version for target in into]
        with self.outside():
            self._compute(batched)
        for target, version in zip(into, versions):  # a batch that a level outside unshared counts anew
            target._counter.version += target._version == version
        if finish is not None:
            finish()
        return into[0] if len(into) == 1 else into

    def _draw(self, call: Call) -> Any:
        """A random primitive, with other numbers for each example."""
        ticket, *others = call.operands
        batched = self._describe(call)
        if call.primitive is DROPOUT:
            x = _laid_out(batched.batch(1), self.size, batched.layouts[1], False)
            wholes = batched.run((ticket, x, *others[1:]))
            with intercepting(self):
                results = self._results(batched, wholes)
                if modes.grad_enabled and others[0].requires_grad:
                    record(DROPOUT, call.operands, (), results)
            return results
        if "layout" in batched.keywords and not any(isinstance(each, Tensor) for each in others):
            one = batched.keywords["layout"]
            whole = batched.run(
                call.operands, layout=one.viewed((self.size, *one.shape), (one.span, *one.strides))
            )
            return self._stand_for(whole, one)
        tickets = apply(INTEGER, (ticket, 0, 0), (ticket._layout.resized((self.size, 2), dtypes.int64),))
        return self(replace(call, operands=(self.enter(tickets), *others)))

    # Users' Functions and hooks

    def on_wholes(self, hook: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        def run(whole: Tensor) -> Tensor:
            example = self.enter(whole)
            with self.inside():
                changed = hook(example)
            return self.leave(changed)

        return run

    def apply_rule(self, rule: Any, inputs: tuple[Any, ...]) -> Any:
        info = SimpleNamespace(batch_size=self.size, randomness=self.randomness)
        in_dims = tuple(0 if self.maps(each) else None for each in inputs)
        with self.outside():
            output, out_dims = rule(info, in_dims, *map(self.whole_of, inputs))
            dims = matching_leaves(out_dims, output, stretches=True)
            if dims is None:
                raise RuntimeError(f"vmap: the out_dims {out_dims} of a Function don't match its results.")
            pairs = zip(leaves_of(output), dims)
            return with_leaves(
                output, [x if dim is None else self.enter(x.detach().movedim(dim, 0)) for x, dim in pairs]
            )

    def bridge(self, node: Any, inputs: Any, results: Any) -> None:
        flowing = [result if layout else None for result, layout in zip(results, node.layouts)]
        wholes = [*map(self.whole_of, inputs)]
        with self.outside():
            bridge = _Bridge(self, node, inputs)
            if not any(bridge.edges):
                return
            for result in flowing:
                if result is not None and (not self.maps(result) or any(result is x for x in inputs)):
                    raise NotImplementedError(
                        f"vmap: {node.name()} can't give a gradient for an input that it marks as dirty, or "
                        "for a result that is the same in all examples."
                    )
            for index, result in enumerate(flowing):
                if examples := examples_of(result):
                    examples.whole = examples.whole.detach()
                    set_history(examples.whole, bridge, index)
            outputs = [*map(self.whole_of, flowing)]
            bridge.layouts = [None if each is None else each._layout for each in outputs]
            if outer := level_of(wholes):
                outer.bridge(bridge, wholes, outputs)


class _Bridge(Node):
    """The history of whole batches, whose backward is that of a node on examples, mapped."""

    __slots__ = ("inner", "inputs", "level")

    def __init__(self, level: Batching, inner: Node, inputs: Sequence[Any]) -> None:
        wholes = map(level.whole_of, inputs)
        super().__init__([edge_of(each) if isinstance(each, Tensor) else None for each in wholes], ())
        self.level, self.inner = level, inner
        self.inputs = [(getattr(each, "shape", ()), level.maps(each)) for each in inputs]

    def name(self) -> str:
        return self.inner.name()

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        level = self.level
        examples = [None if grad is None else level.enter(grad) for grad in grads]
        with level.inside():
            found = [
                gradient.sum_to_size(shape) if need and gradient is not None else None
                for gradient, need, (shape, _) in zip(
                    self.inner.backward(examples, needs), needs, self.inputs
                )
            ]
        return [
            None if gradient is None else level.leave(gradient) if is_mapped else level.leave(gradient).sum(0)
            for gradient, (_, is_mapped) in zip(found, self.inputs)
        ]

    def release(self) -> None:
        self.inner.release()


def _listed(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _laid_out(whole: Tensor, size: int, layout: Layout, is_shared: bool) -> Tensor:
    """The batch as examples with this layout, one after another in memory that nothing else uses."""
    shape, strides = (size, *layout.shape), (layout.span, *layout.strides)
    if whole.shape != shape:
        whole = whole.reshape(shape)
    is_elsewhere = any(n != 1 and a != b for n, a, b in zip(shape, strides, whole.stride()))
    if is_shared or is_elsewhere or whole.dtype is not layout.dtype:
        return empty_batch(whole, size, layout).copy_(whole)
    # Autograd would refuse a later write into a view that was made under `no_grad`.
    return whole if whole._base is None or whole.requires_grad else whole.detach()
