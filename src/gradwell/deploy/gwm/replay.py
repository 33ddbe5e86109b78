"""Runs a graph's nodes as ordinary operations, so that they can be captured and differentiated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gradwell.core.dispatch import apply
from gradwell.core.dtypes import DType, get_default_dtype
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.deploy.gwm import graph
from gradwell.deploy.gwm.gaps import guarded
from gradwell.deploy.gwm.graph import Memory, View
from gradwell.deploy.gwm.numbers import value_of
from gradwell.graph import control
from gradwell.graph.assumptions import concrete
from gradwell.graph.symbols import Number, identity, kind_of, sorts_in
from gradwell.ops.creation import EMPTY
from gradwell.ops.elementwise import Elementwise
from gradwell.ops.reinterpreting import RETYPE, VIEW_AS_COMPLEX, VIEW_AS_REAL
from gradwell.ops.striding import AS_STRIDED
from gradwell.ops.user_kernels.gradients import run_recorded
from gradwell.ops.views import SLICE

State = dict[str, list[Any]]  # what a branch or a loop changes


def replay(saved: graph.Graph, sizes: graph.Values, given: dict[Memory, Tensor]) -> list[Tensor]:
    """The outputs for the inputs and weights. `checking.check` has to pass the sizes before a kernel runs."""
    machine = _Machine(dict(sizes), modes.grad_enabled and any(each.requires_grad for each in given.values()))
    for memory, tensor in given.items():
        machine.keep(memory, tensor)
    machine.block(saved.nodes)
    return guarded(saved, given, [machine.tensors[each] for each in saved.outputs.values()])


class _Machine:
    """For the gradient's sake, a write can go into a copy of its memory. Otherwise it is in place."""

    def __init__(self, values: dict[int, Any], is_differentiated: bool) -> None:
        self.values, self.is_differentiated = values, is_differentiated
        self.tensors: dict[Memory, Tensor] = {}  # each has just the layout of its memory

    def block(self, nodes: Sequence[graph.Node]) -> None:
        for node in nodes:
            match node:
                case graph.Apply():
                    self._apply(node)
                case graph.Launch():
                    self._launch(node)
                case graph.Read(register=register, source=source):
                    kind, tensor = kind_of(register), self._view(source).detach()
                    read = control.truth if kind is bool else control.as_number
                    self.values[register.serial] = read(tensor) if modes.capture else kind(tensor.item())
                case graph.Check(condition=condition, error=error, message=message):
                    numbers = [self._number(each) for each in message if not isinstance(each, str)]
                    _require(self._number(condition), partial(_error, error, message), *numbers)
                case graph.Control(name="if"):
                    self._branch(node)
                case graph.Control():
                    self._loop(node)

    def _number(self, number: Any) -> Any:
        return value_of(number, self.values)

    # Memories

    def keep(self, memory: Memory, tensor: Tensor) -> None:
        """Views count on a memory's strides, and an operation is free to choose others."""
        wanted = memory.layout(self.values)
        if tensor._layout is not wanted:
            if _lie_alike(tensor._layout, wanted):
                tensor = apply(AS_STRIDED, (tensor, 0), (wanted.shape, wanted.strides))
            else:
                tensor = apply(EMPTY, (), (wanted,)).copy_(tensor)
        self.tensors[memory] = tensor

    def _view(self, view: View) -> Tensor:
        tensor = self.tensors[view.memory]
        layout, offset = view.layout(self.values), self._number(view.offset)
        if layout is tensor._layout and identity(offset) == "0":
            return tensor
        if layout.dtype is not tensor.dtype:
            tensor = _reinterpreted(tensor, layout.dtype)
        if "register" in sorts_in(view.offset) and identity(layout.numel) != "0":
            room = tensor._layout.numel - layout.span
            _require((offset >= 0) & (offset <= room), _out_of_bounds, offset)
            # The gradient of a slice can start at a register, and that of `as_strided` can't.
            tensor, offset = apply(SLICE, (_flat(tensor), offset), (0, layout.span, 1)), 0
        return apply(AS_STRIDED, (tensor, offset), (layout.shape, layout.strides))

    def _target(self, view: View) -> Tensor:
        if self.is_differentiated:
            self.keep(view.memory, self.tensors[view.memory].clone())
        return self._view(view)

    def _operand(self, operand: Any) -> Any:
        if not isinstance(operand, View):
            return self._number(operand)
        return self._view(operand).detach() if operand.is_detached else self._view(operand)

    # Operations

    def _apply(self, node: graph.Apply) -> None:
        operation, primitive, first = node.operation, node.operation.primitive, next(iter(node.results), None)
        operands = list(map(self._operand, node.operands[operation.writes_first :]))
        into = (self._target(node.target),) if node.target else ()
        operands[:0] = into if operation.writes_first else ()
        if isinstance(primitive, Elementwise) and first and first.dtype is not get_default_dtype():
            operands[primitive.conditions :] = _promoted(operands[primitive.conditions :], first.dtype)
        given = {name: concrete(value, self.values) for name, value in node.parameters.items()}
        parameters = operation.arguments(
            given, first.layout(self.values) if first else None, self.is_differentiated
        )
        results = apply(primitive, operands, parameters, into)
        for memory, tensor in zip(node.results, results if isinstance(results, tuple) else (results,)):
            if memory:
                self.keep(memory, tensor)

    def _launch(self, node: graph.Launch) -> None:
        form = node.form
        if self.is_differentiated:
            for memory in dict.fromkeys(node.operands[at].memory for at in form.written):
                self.keep(memory, self.tensors[memory].clone())
        operands = list(map(self._operand, node.operands))
        if modes.capture:
            modes.capture.note_histories([operands[at] for at in form.arrays])
        if self.is_differentiated and (needs := [at for at in form.arrays if operands[at].requires_grad]):
            run_recorded(form, operands, tuple(needs), None, form.run)
        else:
            form.run(operands)

    # Control flow

    def _state(self, node: graph.Control, numbers: Sequence[Any]) -> State:
        tensors = [self.tensors[each] for each in node.written if self.is_differentiated]
        return {"numbers": list(map(self._number, numbers)), "tensors": tensors}

    def _take(self, node: graph.Control, state: State) -> None:
        self.values.update(zip([join.register.serial for join in node.joins], state["numbers"]))
        for memory, tensor in zip(node.written, state["tensors"]):
            self.keep(memory, tensor)

    def _branch(self, node: graph.Control) -> None:
        before = {each: self.tensors[each] for each in node.written}

        def side(nodes: list[graph.Node], numbers: Sequence[Any]) -> State:
            self.tensors.update(before)
            self.block(nodes)
            return self._state(node, numbers)

        then = partial(side, node.blocks[0], [join.first for join in node.joins])
        otherwise = partial(side, node.blocks[1], [join.second for join in node.joins])
        self._take(node, control.branch(self._number(node.condition), then, otherwise))

    def _loop(self, node: graph.Control) -> None:
        def tested(state: State) -> tuple[Any, State]:
            serials = [join.register.serial for join in node.joins]
            return value_of(node.condition, self.values | dict(zip(serials, state["numbers"]))), state

        def iterate(state: State) -> tuple[Any, State]:
            self._take(node, state)
            self.block(node.blocks[0])
            return tested(self._state(node, [join.second for join in node.joins]))

        goes_on, state = tested(self._state(node, [join.first for join in node.joins]))
        if modes.capture:
            state = control.loop(goes_on, state, iterate)
        while not modes.capture and goes_on:
            goes_on, state = iterate(state)
        self._take(node, state)


def _require(condition: Any, error: Callable[..., Exception], *numbers: Any) -> None:
    if modes.capture:
        control.require(condition, error, *numbers)
    elif not condition:
        raise error(*numbers)


def _error(kind: type[Exception], message: Sequence[Any], *numbers: Any) -> Exception:
    remaining = iter(numbers)
    return kind("".join(each if isinstance(each, str) else str(next(remaining)) for each in message))


def _out_of_bounds(offset: int) -> IndexError:
    return IndexError(f"a view that starts at element {offset} is out of bounds for its memory")


def _lie_alike(found: Layout, wanted: Layout) -> bool:
    def are_equal(a: Any, b: Any) -> bool:
        equal = a == b
        return (modes.capture.assumptions.simplified(equal) if isinstance(equal, Number) else equal) is True

    steps = zip(wanted.shape, found.strides, wanted.strides)
    return found.dtype is wanted.dtype and all(are_equal(size, 1) or are_equal(a, b) for size, a, b in steps)


def _flat(tensor: Tensor) -> Tensor:
    return apply(AS_STRIDED, (tensor, 0), ((tensor._layout.numel,), (1,)))


def _reinterpreted(memory: Tensor, dtype: DType) -> Tensor:
    """Its bytes as another dtype. Gradients pass between complex numbers and their parts."""
    if memory.dtype.is_complex and dtype is memory.dtype.to_real():
        return apply(VIEW_AS_REAL, (_flat(memory),))
    width = max(dtype.itemsize // memory.dtype.itemsize, 1)
    rows = apply(AS_STRIDED, (memory, 0), ((memory._layout.numel // width, width), (width, 1)))
    if dtype.is_complex and memory.dtype is dtype.to_real():
        return apply(VIEW_AS_COMPLEX, (rows,))
    return apply(RETYPE, (rows,), (dtype,))


def _promoted(operands: list[Any], dtype: DType) -> list[Any]:
    """Integers become the float that was the default where the graph was saved."""
    tensors = [each for each in operands if isinstance(each, Tensor)]
    if not dtype.is_floating_point or any(each.dtype.is_differentiable for each in tensors):
        return operands
    return [each.to(dtype) if isinstance(each, Tensor) else each for each in operands]
