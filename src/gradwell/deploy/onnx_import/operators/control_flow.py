"""`If`, `Loop` and `Scan`."""

from collections.abc import Sequence
from typing import Any

from gradwell import ops
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.interpreter import Closure
from gradwell.deploy.onnx_import.operators.loops import ALWAYS, UNTRACEABLE, as_tensors, condition_of, iterate
from gradwell.deploy.onnx_import.registry import operator
from gradwell.deploy.onnx_import.values import Known, Value, as_number, as_numbers, as_tensor, holds
from gradwell.graph import control
from gradwell.graph.refusals import data_dependent_size


@operator("If", folds=False)
def if_(condition: Value, *, then_branch: Closure, else_branch: Closure) -> tuple[Value, ...]:
    def side(branch: Closure) -> dict[str, Any]:
        results = branch()
        if not isinstance(condition, Tensor) and any(isinstance(each, Known) for each in results):
            raise data_dependent_size()  # a shape has to stay on the host, so the sizes choose the side
        return {"results": as_tensors(results)}

    if modes.capture and type(truth := condition_of(condition)) is not bool:
        try:
            return tuple(
                control.branch(truth, lambda: side(then_branch), lambda: side(else_branch))["results"]
            )
        except UNTRACEABLE:
            pass  # the sides give different shapes, or one of them is for other shapes altogether
    return tuple(then_branch() if holds(as_number(condition)) else else_branch())


@operator("Loop", folds=False)
def loop(count: Value = None, condition: Value = None, *state: Value, body: Closure) -> tuple[Value, ...]:
    def step(index: Any, values: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        goes_on, *results = body(Known.scalar(index), ALWAYS, *values)
        return goes_on, results[: len(state)], results[len(state) :]

    row_types = body.graph.output_types[1 + len(state) :]
    last, stacks = iterate(step, state, count, ALWAYS if condition is None else condition, row_types)
    return *last, *stacks


@operator("Scan", folds=False)
def scan(
    *inputs: Value,
    version: int,
    body: Closure,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
) -> tuple[Value, ...]:
    if version < 9:
        return _scan_each_example(inputs[0], [*map(as_tensor, inputs[1:])], body, num_scan_inputs, directions)
    state, axes = inputs[:-num_scan_inputs], scan_input_axes or [0] * num_scan_inputs
    sequences = [as_tensor(each).movedim(at, 0) for each, at in zip(inputs[len(state) :], axes, strict=True)]
    last, stacks = _scan(state, _flipped(sequences, scan_input_directions), body)
    stacks, axes = _flipped(stacks, scan_output_directions), scan_output_axes or [0] * len(stacks)
    return *last, *[each.movedim(0, axis) for each, axis in zip(stacks, axes, strict=True)]


def _flipped(tensors: list[Tensor], directions: Sequence[int]) -> list[Tensor]:
    flags = directions or [0] * len(tensors)
    return [each.flip(0) if flag else each for each, flag in zip(tensors, flags, strict=True)]


def _scan(state: Sequence[Value], sequences: list[Tensor], body: Closure) -> tuple[list[Value], list[Tensor]]:
    def step(index: Any, values: Sequence[Value]) -> tuple[Value, Sequence[Value], Sequence[Value]]:
        results = body(*values, *[each.select(0, index) for each in sequences])
        return ALWAYS, results[: len(state)], results[len(state) :]

    lengths = [each.shape[0] for each in sequences]
    if not all(holds(each == lengths[0]) for each in lengths):
        raise ValueError(f"The sequences must have one length, but have {lengths}.")
    return iterate(step, state, Known.scalar(lengths[0]), row_types=body.graph.output_types[len(state) :])


def _scan_each_example(
    lengths: Value, tensors: list[Tensor], body: Closure, count: int, directions: Sequence[int]
) -> tuple[Tensor, ...]:
    """Opset 8 has a batch axis first, and a length for each example."""
    (batch, longest), results = tensors[-1].shape[:2], []
    for at, length in enumerate([longest] * batch if lengths is None else as_numbers(lengths)):
        sequences = _flipped([each[at, :length] for each in tensors[-count:]], directions)
        last, stacks = _scan([each[at] for each in tensors[:-count]], sequences, body)
        padded = [ops.cat([each, each.new_zeros((longest - length, *each.shape[1:]))]) for each in stacks]
        results.append([*map(as_tensor, last), *padded])
    return tuple(map(ops.stack, zip(*results)))
