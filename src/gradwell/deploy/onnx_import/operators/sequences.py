"""Sequences, which are lists of values, and optionals, which are a value or None."""

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.interpreter import Closure
from gradwell.deploy.onnx_import.operators.shapes import pieces
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.tensors import Element
from gradwell.deploy.onnx_import.values import Int, Known, Value, as_numbers, as_tensor


@operator("SequenceEmpty", folds=False)
def empty(*, dtype: Element = dtypes.float32) -> list[Value]:
    return []


@operator("SequenceConstruct", folds=False)
def construct(*items: Value) -> list[Value]:
    return list(items)


@operator("SequenceLength", folds=False)
def length(items: list[Value]) -> Known:
    return Known.scalar(len(items))


def _place(position: int, count: int, last: int) -> int:
    if not -count <= (position := int(position)) <= last:
        raise IndexError(f"The position {position} is outside a sequence of {count}.")
    return position + count if position < 0 else position


@operator("SequenceAt", folds=False)
def item_at(items: list[Value], position: Int) -> Value:
    return items[_place(position, len(items), len(items) - 1)]


@operator("SequenceInsert", folds=False)
def insert(items: list[Value], item: Value, position: Int | None = None) -> list[Value]:
    at = len(items) if position is None else _place(position, len(items), len(items))
    return [*items[:at], item, *items[at:]]


@operator("SequenceErase", folds=False)
def erase(items: list[Value], position: Int = -1) -> list[Value]:
    at = _place(position, len(items), len(items) - 1)
    return items[:at] + items[at + 1 :]


@operator("SplitToSequence", folds=False)
def split_to_sequence(data: Tensor, split: Value = None, *, axis: int, keepdims: Flag) -> list[Tensor]:
    if split is None:
        return list(data.split(1, axis) if keepdims else data.unbind(axis))
    sizes = as_numbers(split)
    return pieces(data, sizes, axis) if split.shape else list(data.split(sizes[0], axis))


@operator("ConcatFromSequence", folds=False)
def concat_from_sequence(items: list[Value], *, axis: int, new_axis: Flag) -> Tensor:
    return (ops.stack if new_axis else ops.cat)([as_tensor(each) for each in items], axis)


@operator("SequenceMap", folds=False)
def sequence_map(items: list[Value], *others: Value, body: Closure) -> tuple[list[Value], ...]:
    columns = [each if isinstance(each, list) else [each] * len(items) for each in others]
    results = [body(*row) for row in zip(items, *columns, strict=True)]
    return tuple([row[at] for row in results] for at in range(len(body.graph.output_names)))


@operator("Optional", folds=False)
def optional(value: Value = None, *, type: str = "") -> Value:
    return value


@operator("OptionalHasElement", folds=False)
def has_element(value: Value = None) -> Known:
    return Known.scalar(value is not None, dtypes.boolean)


@operator("OptionalGetElement", folds=False)
def get_element(value: Value) -> Value:
    if value is None:
        raise ValueError("This optional is empty.")
    return value
