"""A call of a user's kernel as a node of autograd: an in-place operation on the tensors that it writes.

The node keeps the old contents of what the gradient kernel reads, so later writes do no harm. A written
tensor's gradient is changed in place, and one that is only read gets a gradient for its window alone. A step
of a simulation thus costs what it touches, however long the tensor that holds all the steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from gradwell.compiler import ir
from gradwell.compiler.gradients import Part, differentiate
from gradwell.compiler.gradients.footprints import Footprints, Ranges
from gradwell.compiler.target import Target
from gradwell.core.autograd.kept import Kept, keep
from gradwell.core.autograd.nodes import AddingNode, PartialGradient, already_released, edge_of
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
from gradwell.ops.user_kernels.slices import find_slices
from gradwell.ops.user_kernels.translated import Translated, strides_of
from gradwell.ops.user_kernels.windows import Window, find_window, origins_of
from gradwell.runtime.kernel import Const
from gradwell.runtime.launch import Given, Launch

# Gives the gradient so far of the operand at a position. With True, it may be changed in place.
_Start = Callable[[int, bool], Tensor]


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

        def code_for(target: Target) -> ir.Function:
            if form.suits(target):
                return self.code
            return differentiate(form.translate(keeps_rules=True, target=target), ranks, needs)[0]

        self.kernel = Translated(form.variant.function, self.code, f"{form.digest} for {needs}", code_for)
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
    """Its edges are those of the operands that need a gradient, and its results the floats that it writes.

    After each of those come the bases that stand for their `slices`.
    """

    __slots__ = ("form", "inputs", "needs", "operands", "outputs", "saved", "slices")

    def __init__(
        self, form: Form, operands: Sequence[Any], needs: tuple[int, ...], written: list[int]
    ) -> None:
        bases, self.slices = find_slices(operands, needs, written)
        self.form, self.needs = form, needs
        self.inputs = [at for at in needs if at not in self.slices]
        self.outputs = [at for at in written if at not in self.slices]
        edges = [*[edge_of(operands[at]) for at in self.inputs], *map(edge_of, bases)]
        super().__init__(edges, [each._layout for each in self.results(operands)])
        self.operands = [each._layout if isinstance(each, Tensor) else each for each in operands]
        self.saved: list[Kept] | None = []

    def results(self, operands: Sequence[Any]) -> list[Tensor]:
        bases = {each.base: operands[at]._base for at, each in self.slices.items()}
        return [*[operands[at] for at in self.outputs], *bases.values()]

    def name(self) -> str:
        return self.form.name.title().replace("_", "") + "Backward"

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def save(self, operands: Sequence[Any]) -> None:
        raise NotImplementedError

    def _pull_back(self, saved: list[Tensor], start: _Start) -> dict[int, Any]:
        """The gradient of each operand that isn't simply what `start` gives."""
        raise NotImplementedError

    def _own(self, grads: list[Tensor | None], index: int) -> Tensor:
        """A result's gradient, in memory that nothing else can see. A base's has the base's strides."""
        is_own = grads[index] is not None and is_unshared(grads, index)
        grad, layout = grads[index], self.layouts[index]
        assert layout is not None
        if grad is None:
            return _zeros(layout)
        if index >= len(self.outputs) and grad._layout is not layout:
            return grad.new_empty_strided(layout.shape, layout.strides).copy_(grad)
        return grad if is_own else grad.clone()

    def add_back(self, grads: list[Tensor | None], borrow: Callable[[int], Tensor | None]) -> Sequence[Any]:
        if self.saved is None:
            raise already_released(self)
        if modes.grad_enabled:
            raise NotImplementedError(
                f"The gradient of the kernel `{self.form.name}` can't be differentiated again. Leave out "
                "`create_graph=True`, or write the first derivative as a kernel of its own."
            )
        wholes = [self._own(grads, index) for index in range(len(self.outputs), len(grads))]
        parts = {at: each.of(wholes[each.base]) for at, each in self.slices.items()}

        def start(at: int, changes: bool) -> Tensor:
            if at in parts:
                return parts[at]
            if at in self.outputs:
                index = self.outputs.index(at)
                is_shared = not changes and grads[index] is not None
                return cast(Tensor, grads[index]) if is_shared else self._own(grads, index)
            total = borrow(self.inputs.index(at)) if changes and at in self.inputs else None
            return _zeros(self.operands[at]) if total is None else total

        found = self._pull_back([each.get(self.form.name) for each in self.saved], start)
        for at, part in parts.items():
            if isinstance(gradient := found.get(at, part), PartialGradient):
                gradient.add_to(part, gradient.values)
            elif gradient is not part:
                part.add_(gradient)
        return [*[found[at] if at in found else start(at, False) for at in self.inputs], *wholes]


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

    def _pull_back(self, saved: list[Tensor], start: _Start) -> dict[int, Any]:
        gradient = self.gradient
        changed = [
            _zeros(self.operands[at], window) if window else start(at, True)
            for (at, _, _), window in zip(gradient.changed, self.windows)
        ]
        seeds = [start(at, False) for at, _, _ in gradient.seeds]
        if changed:
            numbers = [self.operands[at] for at in gradient.numbers]
            apply(
                gradient.primitive,
                (*changed, *seeds, *saved, *self.origins, *numbers),
                (self.shapes,),
                (*changed,),
            )
        return {
            at: window.as_gradient(values) if window else values
            for (at, _, _), window, values in zip(gradient.changed, self.windows, changed)
        }


class _ByRule(_KernelNode):
    __slots__ = ("rule",)
    rule: BoundRule

    def save(self, operands: Sequence[Any]) -> None:
        self.saved = [_old_contents(operands[at], at in self.form.written) for at in self.form.arrays]

    def _pull_back(self, saved: list[Tensor], start: _Start) -> dict[int, Any]:
        old = dict(zip(self.form.arrays, saved))
        found = {
            at: start(at, True) if at in self.form.written else _zeros(self.operands[at])  # a rule may assign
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
    for index, result in enumerate(node.results(operands)):
        rewrite_history(result, node, index)
