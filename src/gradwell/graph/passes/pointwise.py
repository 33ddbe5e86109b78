"""Work that is done element by element, as formulas that can be strung together into one kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeGuard

from gradwell.compiler.types import Type
from gradwell.core import dtypes
from gradwell.core.dtypes import DType
from gradwell.core.primitive import Primitive
from gradwell.graph import ir
from gradwell.graph.symbols import identity
from gradwell.ops.copying import CONVERT, OVERWRITE, same_value
from gradwell.ops.creation import FULL
from gradwell.ops.elementwise import Elementwise, launch_elementwise
from gradwell.runtime.launch import Launch


class Step(NamedTuple):
    """The values of a formula are its inputs, and then the results of each step."""

    function: Callable[..., Any]
    operands: tuple[tuple[int, Type], ...]  # which value, and the type that it is converted to
    results: tuple[Type, ...]


@lru_cache(maxsize=1024)
def formula(steps: tuple[Step, ...], outputs: tuple[int, ...]) -> Callable[..., Any]:
    """The steps as one function in the kernel language. The compiler unrolls it."""

    def evaluate(*values: Any) -> Any:
        for step in steps:
            found = step.function(*[convert(values[index]) for index, convert in step.operands])
            results = found if len(step.results) > 1 else (found,)
            values = (*values, *[convert(result) for result, convert in zip(results, step.results)])
        return tuple([values[index] for index in outputs]) if len(outputs) > 1 else values[outputs[0]]

    return evaluate


class Fused(Primitive):
    """Several nodes as one. It exists only after the passes, and so needs no shape rule or derivative."""

    def __init__(
        self, members: Sequence[ir.Apply], function: Callable[..., Any], types: Sequence[DType]
    ) -> None:
        super().__init__("+".join(each.primitive.name for each in members), self._lower, self._lower)
        self.function, self.types = function, types
        self.cycles = sum(getattr(each.primitive, "cycles", 0) + 1 for each in members)

    def _lower(self, *layouts: Any) -> Launch:
        count = len(self.types)
        return launch_elementwise(self.function, layouts[:count], self.types, layouts[count:], self.cycles)


def is_pointwise(node: ir.Node) -> TypeGuard[ir.Apply]:
    return isinstance(node, ir.Apply) and (
        isinstance(node.primitive, Elementwise | Fused) or node.primitive is CONVERT or node.primitive is FULL
    )


def used_operands(node: ir.Apply) -> tuple[Any, ...]:
    return node.operands[1:] if node.primitive is OVERWRITE else node.operands


def results_of(node: ir.Apply) -> list[ir.Ref]:
    return [each for each in node.results if each]


def _function_and_types(node: ir.Apply) -> tuple[Callable[..., Any], list[DType]]:
    if not isinstance(node.primitive, Elementwise) or node.primitive is OVERWRITE:
        return same_value, [results_of(node)[0].layout.dtype]
    kinds = [each.layout if isinstance(each, ir.Ref) else each.__class__ for each in node.operands]
    return node.primitive.function, node.primitive.operand_types(kinds)


class FormulaBuilder:
    """Strings nodes together. A buffer in `fills` is full of that number, and isn't read."""

    def __init__(self, fills: dict[ir.Buffer, Any]) -> None:
        self.fills = fills
        self.inputs: dict[Any, tuple[Any, DType]] = {}
        self._steps: list[tuple[Callable[..., Any], list[tuple[Any, DType]], list[ir.Ref]]] = []
        self._made: set[ir.Buffer] = set()

    def add(self, node: ir.Apply) -> None:
        function, types = _function_and_types(node)
        operands = [(self._key(operand, dtype), dtype) for operand, dtype in zip(used_operands(node), types)]
        self._steps.append((function, operands, results_of(node)))
        self._made.update(each.buffer for each in results_of(node))

    def _key(self, operand: Any, dtype: DType) -> Any:
        if isinstance(operand, ir.Ref):
            if operand.buffer in self._made:
                return operand.buffer
            if operand.buffer not in self.fills:
                key = operand.buffer, operand.layout, identity(operand.offset)
                self.inputs[key] = operand, operand.layout.dtype
                return key
            operand, dtype = self.fills[operand.buffer], operand.layout.dtype
        self.inputs[len(self.inputs)] = operand, dtype
        return len(self.inputs) - 1

    def finish(self, outputs: Sequence[ir.Buffer]) -> Callable[..., Any]:
        """The function from the inputs to these results."""
        results = [ref for _, _, refs in self._steps for ref in refs]
        is_double = any(ref.layout.dtype is dtypes.float64 for ref in results)
        if is_double and all(dtype is not dtypes.float64 for _, dtype in self.inputs.values()):
            self._key(0.0, dtypes.float64)  # a kernel takes its literals as float64 only if an argument is
        positions = {key: at for at, key in enumerate([*self.inputs, *(ref.buffer for ref in results)])}
        steps = [
            Step(
                function,
                tuple((positions[key], dtype.element) for key, dtype in operands),
                tuple(ref.layout.dtype.element for ref in refs),
            )
            for function, operands, refs in self._steps
        ]
        return formula(tuple(steps), tuple(positions[buffer] for buffer in outputs))
