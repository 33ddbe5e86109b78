"""A call of a user's kernel as a node of autograd: an in-place operation on the tensors that it writes.

The node keeps the old contents of what the gradient kernel reads, so later writes do no harm. A written
tensor's gradient is changed in place, and one that is only read gets a gradient for its window alone. A step
of a simulation thus costs what it touches, however long the tensor that holds all the steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradwell.compiler import ir
from gradwell.compiler.gradients import Part, differentiate
from gradwell.compiler.gradients.footprints import Footprints, Ranges
from gradwell.core.autograd.kept import Kept, keep
from gradwell.core.autograd.nodes import AddingNode, already_released, edge_of
from gradwell.core.autograd.ownership import is_unshared
from gradwell.core.autograd.views import check_writable, rewrite_history
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import FULL
from gradwell.ops.user_kernels.forms import Form
from gradwell.ops.user_kernels.rules import BoundRule
from gradwell.ops.user_kernels.translated import Translated, strides_of
from gradwell.ops.user_kernels.windows import Window, find_window, origins_of
from gradwell.runtime.kernel import Const
from gradwell.runtime.launch import Given, Launch

_Start = Callable[[int], Tensor]  # gives the memory that the gradient of an operand is added into


class _Array(NamedTuple):
    """One that the gradient kernel takes."""

    operand: int  # whose old contents or gradient it is
    part: Part
    ranges: Ranges  # along these axes it may be only a window


class Gradient:
    """The gradient kernel of a form, when some of its operands need one.

    Its primitive takes the gradients that it changes, those that it only reads, the old contents, the origins
    of all those in the same order, and the kernel's numbers.
    """

    def __init__(self, form: Form, needs: tuple[int, ...]) -> None:
        self.form = form
        ranks = {at: array.ndim for at, array in form.arrays.items()}
        self.code, kept, gradients = differentiate(form.translate(keeps_rules=True), ranks, needs)
        self.kernel = Translated(form.variant.function, self.code, f"{form.digest} for {needs}")
        self.numbers = [at for at in range(len(form.kinds)) if at not in form.arrays]
        found, moving = Footprints(self.code.body), {self.code.body.parameters[at] for at in self.numbers}
        self.changed, self.seeds = (
            [
                _Array(at, part, {} if at in form.written else found.ranges(part.data, moving))
                for at, part in gradients.items()
                if part.data in chosen
            ]
            for chosen in (found.written, found.read - found.written)
        )
        self.kept = [
            _Array(at, part, found.ranges(part.data, moving))
            for at, part in kept.items()
            if part.data in found.read
        ]
        self.has_windows = any(each.ranges for each in (*self.changed, *self.kept))
        self.primitive = Primitive(
            self.code.name, lambda *operands, shapes: (), self.launch, results=(), updates=True
        )

    def launch(self, *operands: Any, shapes: Sequence[Sequence[int]]) -> Launch:
        arrays, values = [*self.changed, *self.seeds, *self.kept], self.form.sizes_of(self.code, shapes)
        late = [each.part.data for each in arrays]
        for (at, part, ranges), layout in zip(arrays, operands):
            fixed = self.form.variant.fixed_sizes[at]
            is_fixed = [
                axis >= layout.ndim - len(fixed) and axis not in ranges for axis in range(layout.ndim)
            ]
            values.update(
                zip(part.shape, [Const(n) if const else n for n, const in zip(layout.shape, is_fixed)])
            )
            values.update(zip(part.strides, strides_of(layout.strides, fixed)))
            values.update({**dict.fromkeys(part.origins, Const(0)), part.span: layout.span})
            late += [part.origins[axis] for axis in ranges]
        late += [self.code.body.parameters[at] for at in self.numbers]
        return self.kernel.launch(values | {value: Given(place) for place, value in enumerate(late)})

    def parameters(self, operands: Sequence[Any], shapes: Sequence[Sequence[int]]) -> list[Any]:
        """What footprints take. An origin counts as 0."""
        known: dict[ir.Value, Any] = self.form.sizes_of(self.code, shapes)
        known.update({self.code.body.parameters[at]: operands[at] for at in self.numbers})
        return [known.get(each, 0) for each in self.code.body.parameters]


def _zeros(layout: Layout, window: Window | None = None) -> Tensor:
    if window:
        layout = layout.resized(
            [window.length if axis == window.axis else n for axis, n in enumerate(layout.shape)]
        )
    return apply(FULL, (0,), (layout.like(),))


def _old_contents(tensor: Tensor, is_written: bool, window: Window | None = None) -> Kept:
    part = window.part_of(tensor) if window else tensor
    return Kept(part.clone()) if is_written else keep(part)


class _KernelNode(AddingNode):
    """Its edges are those of the operands that need a gradient, and its results the floats that it writes."""

    __slots__ = ("form", "needs", "operands", "outputs", "saved")

    def __init__(
        self, form: Form, operands: Sequence[Any], needs: tuple[int, ...], outputs: list[int]
    ) -> None:
        super().__init__([edge_of(operands[at]) for at in needs], [operands[at]._layout for at in outputs])
        self.form, self.needs, self.outputs = form, needs, outputs
        self.operands = [each._layout if isinstance(each, Tensor) else each for each in operands]
        self.saved: list[Kept] | None = []

    def name(self) -> str:
        return self.form.name.title().replace("_", "") + "Backward"

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def save(self, operands: Sequence[Any]) -> None:
        raise NotImplementedError

    def _pull_back(self, grads: list[Tensor | None], saved: list[Tensor], start: _Start) -> dict[int, Any]:
        raise NotImplementedError

    def _own(self, grads: list[Tensor | None], at: int) -> Tensor:
        """A written tensor's gradient, in memory that nothing else can see."""
        index = self.outputs.index(at)
        is_own = grads[index] is not None and is_unshared(grads, index)
        grad = grads[index]
        return _zeros(self.operands[at]) if grad is None else grad if is_own else grad.clone()

    def add_back(self, grads: list[Tensor | None], borrow: Callable[[int], Tensor | None]) -> Sequence[Any]:
        if self.saved is None:
            raise already_released(self)
        if modes.grad_enabled:
            raise NotImplementedError(
                f"The gradient of the kernel `{self.form.name}` can't be differentiated again. Leave out "
                "`create_graph=True`, or write the first derivative as a kernel of its own."
            )

        def start(at: int) -> Tensor:
            if at in self.outputs:
                return self._own(grads, at)
            total = borrow(self.needs.index(at)) if at in self.needs else None
            return _zeros(self.operands[at]) if total is None else total

        found = self._pull_back(grads, [each.get(self.form.name) for each in self.saved], start)
        return [found[at] if at in found else _zeros(self.operands[at]) for at in self.needs]


class _Automatic(_KernelNode):
    __slots__ = ("gradient", "origins", "shapes", "windows")

    def save(self, operands: Sequence[Any]) -> None:
        form = self.form
        if self.needs not in form.gradients:
            form.gradients[self.needs] = Gradient(form, self.needs)
        self.gradient = gradient = form.gradients[self.needs]
        self.shapes = tuple([self.operands[at].shape for at in form.arrays])
        parameters = gradient.parameters(operands, self.shapes) if gradient.has_windows else []
        arrays = *gradient.changed, *gradient.kept
        windows = [find_window(ranges, parameters, self.operands[at].shape) for at, _, ranges in arrays]
        self.origins = [
            origin for window, each in zip(windows, arrays) for origin in origins_of(window, each.ranges)
        ]
        self.windows, rest = windows[: len(gradient.changed)], windows[len(gradient.changed) :]
        self.saved = [
            _old_contents(operands[at], at in form.written, window)
            for (at, _, _), window in zip(gradient.kept, rest)
        ]

    def _pull_back(self, grads: list[Tensor | None], saved: list[Tensor], start: _Start) -> dict[int, Any]:
        gradient = self.gradient
        changed = [
            _zeros(self.operands[at], window) if window else start(at)
            for (at, _, _), window in zip(gradient.changed, self.windows)
        ]
        found: dict[int, Any] = {at: grad for at, grad in zip(self.outputs, grads) if grad is not None}
        seeds = [found[at] if at in found else _zeros(self.operands[at]) for at, _, _ in gradient.seeds]
        if changed:
            numbers = [self.operands[at] for at in gradient.numbers]
            apply(
                gradient.primitive,
                (*changed, *seeds, *saved, *self.origins, *numbers),
                (self.shapes,),
                (*changed,),
            )
        for (at, _, _), window, values in zip(gradient.changed, self.windows, changed):
            found[at] = window.as_gradient(values) if window else values
        return found


class _ByRule(_KernelNode):
    __slots__ = ("rule",)
    rule: BoundRule

    def save(self, operands: Sequence[Any]) -> None:
        self.saved = [_old_contents(operands[at], at in self.form.written) for at in self.form.arrays]

    def _pull_back(self, grads: list[Tensor | None], saved: list[Tensor], start: _Start) -> dict[int, Any]:
        old = dict(zip(self.form.arrays, saved))
        found = {
            at: start(at) if at in self.outputs else _zeros(self.operands[at])  # a rule may assign
            for at, tensor in old.items()
            if tensor.is_floating_point()
        }
        # The rule may write what the kernel wrote, and another backward pass must find it as it was.
        operands = [
            old[at].clone() if at in self.form.written else old.get(at, each)
            for at, each in enumerate(self.operands)
        ]
        self.rule(operands, found)
        return found


def run_recorded(
    form: Form,
    operands: Sequence[Any],
    needs: tuple[int, ...],
    rule: Any,
    run: Callable[[Sequence[Any]], None],
) -> None:
    """`run` the kernel under `no_grad`, and give what it writes a history. `needs` has positions."""
    outputs = [at for at in form.written if operands[at]._layout.dtype.is_floating_point]
    for at in outputs:
        check_writable(operands[at])
    node = (_ByRule if rule else _Automatic)(form, operands, needs, outputs)
    if isinstance(node, _ByRule):
        node.rule = BoundRule(rule, form, needs)
    modes.grad_enabled = False
    try:
        if outputs:
            node.save(operands)
        run(operands)
    finally:
        modes.grad_enabled = True
    for index, at in enumerate(outputs):
        rewrite_history(operands[at], node, index)
