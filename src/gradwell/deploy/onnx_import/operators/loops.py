"""One loop for `Loop`, `Scan` and the recurrent layers: the graph's where it can be, else Python's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.dtypes import DType
from gradwell.core.modes import modes
from gradwell.core.shapes import Symbolic
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.values import Known, Value, as_number, as_tensor, holds
from gradwell.graph import control
from gradwell.graph.errors import refusal
from gradwell.graph.refusals import data_dependent_size

# From an iteration's number and the carried values to whether to go on, the next values, and rows to stack.
Step = Callable[[Any, Sequence[Value]], tuple[Value, Sequence[Value], Sequence[Value]]]

ALWAYS = Known.scalar(True, dtypes.boolean)
UNTRACEABLE = (RuntimeError, ValueError, IndexError)  # among them `CaptureError`
_MOST_UNROLLED = 256


def as_tensors(values: Sequence[Value]) -> list[Tensor]:
    """For a branch or a loop of the graph, which hands on nothing else."""
    tensors = [as_tensor(each) for each in values]
    if not all(isinstance(each, Tensor) for each in tensors):
        raise data_dependent_size()
    return tensors


def condition_of(value: Value) -> Any:
    """A bool, a symbolic one, or a tensor."""
    return as_number(value) if isinstance(value, Known) else as_tensor(value)


def iterate(
    step: Step,
    state: Sequence[Value],
    count: Value,
    condition: Value = ALWAYS,
    row_types: Sequence[tuple[tuple[int, ...], DType]] = (),
) -> tuple[list[Value], list[Tensor]]:
    """The last values and the stacks, after `count` steps at most. `row_types` serve if there is no step."""
    if modes.capture:
        try:
            return _in_graph(step, as_tensors(state), count, condition)
        except UNTRACEABLE:
            pass  # a shape changes from step to step, or depends on the step
    limit, rows = None if count is None else int(as_number(count)), list[Sequence[Value]]()
    while (limit is None or len(rows) < limit) and holds(as_number(condition)):
        if modes.capture and len(rows) == _MOST_UNROLLED:
            raise refusal(
                f"this ONNX loop changes shapes, and is too long to unroll at over {_MOST_UNROLLED} steps.",
                "Call the model outside the captured function.",
            )
        condition, state, row = step(len(rows), state)
        rows.append(row)
    if not rows:
        return list(state), [ops.zeros((0, *shape), dtype=dtype) for shape, dtype in row_types]
    return list(state), [ops.stack([as_tensor(each) for each in column]) for column in zip(*rows)]


def _in_graph(
    step: Step, state: list[Tensor], count: Value, condition: Value
) -> tuple[list[Value], list[Tensor]]:
    goes_on, _, rows = control.rehearse(lambda: step(modes.capture.register(int), state))
    limit: Any = None if count is None else control.as_number(condition_of(count))
    if rows and (limit is None or any(condition_of(each) is not True for each in (condition, goes_on))):
        raise data_dependent_size()
    stacks = [ops.zeros((limit, *each.shape), dtype=each.dtype) for each in rows]

    def wanted(index: Any, condition: Value) -> Any:
        truth = condition_of(condition)
        truth = truth if isinstance(truth, bool | Symbolic) else control.truth(truth)
        return truth if limit is None else truth & (index < limit)

    def body(variables: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        index = variables["index"]
        goes_on, values, rows = step(index, variables["values"])
        for stack, row in zip(stacks, rows):
            stack[index] = as_tensor(row)
        return wanted(index + 1, goes_on), {"index": index + 1, "values": as_tensors(values)}

    first = {"index": 0, "values": state}
    return control.loop(wanted(0, condition), first, body)["values"], stacks
