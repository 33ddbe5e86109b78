"""Work that is done element by element, as formulas that can be strung together into one kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple, TypeGuard

from gradwell.compiler.types import Type
from gradwell.core import dtypes
from gradwell.core.dtypes import DType
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.graph import ir
from gradwell.graph.symbols import identity
from gradwell.ops.copying import CONVERT, OVERWRITE, same_value
from gradwell.ops.creation import FULL
from gradwell.ops.elementwise import Elementwise, launch_elementwise
from gradwell.ops.recurrent import LSTM, LSTM_BACKWARD
from gradwell.runtime.kernel import Late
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


class Merged(Primitive):
    """Several nodes as one. It exists only after the passes, and so needs no shape rule or derivative."""

    def __init__(self, members: Sequence[ir.Apply], lower: Callable[..., Launch]) -> None:
        super().__init__("+".join(each.primitive.name for each in members), lower, lower)
        self.cycles = sum(map(cycles_of, members))

    def spent_operands(self, node: ir.Apply, result: ir.Ref) -> Sequence[ir.Ref]:
        """Those whose element at an index is read no more, once the result's at that index is written."""
        return ()


class Fused(Merged):
    """Elementwise nodes as one."""

    def __init__(
        self, members: Sequence[ir.Apply], function: Callable[..., Any], types: Sequence[DType]
    ) -> None:
        super().__init__(members, self._lower)
        self.function, self.types = function, types

    def _lower(self, *layouts: Any) -> Launch:
        count = len(self.types)
        return launch_elementwise(self.function, layouts[:count], self.types, layouts[count:], self.cycles)


def is_pointwise(node: ir.Node) -> TypeGuard[ir.Apply]:
    if not isinstance(node, ir.Apply):
        return False
    is_elementwise = isinstance(node.primitive, Elementwise | Fused) or node.primitive in (CONVERT, FULL)
    return is_elementwise and holds_plain_values(node)


def holds_plain_values(node: ir.Apply) -> bool:
    """Whether its tensors are in dtypes that kernels compute in, and aren't views of other dtypes."""
    return not any(
        each.layout.dtype.family or each.layout.dtype is not each.buffer.layout.dtype
        for each in refs_of(node)
    )


def spent_operands(node: ir.Apply, result: ir.Ref) -> Sequence[ir.Ref]:
    """The operands that a result may be written over, if they lie in memory as it does."""
    if is_pointwise(node):
        return [each for each in node.operands if isinstance(each, ir.Ref)]
    if node.primitive is LSTM and result is node.results[3]:
        return node.operands[:1]  # the gates, over their projections
    if node.primitive is LSTM_BACKWARD and result is node.results[0]:
        return node.operands[3:4]  # and their gradients, over them
    return node.primitive.spent_operands(node, result) if isinstance(node.primitive, Merged) else ()


def cycles_of(node: ir.Apply) -> int:
    return getattr(node.primitive, "cycles", 0) + 1


def used_operands(node: ir.Apply) -> tuple[Any, ...]:
    return node.operands[1:] if node.primitive is OVERWRITE else node.operands


def result_refs(node: ir.Apply) -> list[ir.Ref]:
    return [each for each in node.results if each]


def refs_of(node: ir.Apply) -> list[ir.Ref]:
    return [each for each in (*node.operands, *node.results) if isinstance(each, ir.Ref)]


def grid_of(node: ir.Apply) -> Layout:
    """What an elementwise node loops over."""
    return result_refs(node)[0].layout


def layout_or_class(operand: Any) -> Any:
    """An operand as shape rules and kernel builders see it."""
    return operand.layout if isinstance(operand, ir.Ref) else None if operand is None else operand.__class__


def late_number(kind: type, dtype: DType) -> Late:
    """What stands for a number that a kernel converts to `dtype`. It travels at full width."""
    widest = dtypes.float64 if dtypes.dtype_of_number(kind).is_floating_point else dtypes.int64
    return Late((dtype if dtype.is_floating_point else widest).element)


def _function_and_types(node: ir.Apply) -> tuple[Callable[..., Any], Sequence[DType]]:
    if isinstance(node.primitive, Fused):
        return node.primitive.function, node.primitive.types
    if not isinstance(node.primitive, Elementwise) or node.primitive is OVERWRITE:
        return same_value, [grid_of(node).dtype]
    return node.primitive.function, node.primitive.operand_types([*map(layout_or_class, node.operands)])


class Formula(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Any, ...]  # refs and numbers
    types: tuple[DType, ...]  # that they are converted to


class FormulaBuilder:
    """Strings elementwise nodes together.

    The `given` tensors are the first inputs, however the nodes view them. A buffer in `fills` is full of that
    number, and isn't read.
    """

    def __init__(
        self,
        nodes: Sequence[ir.Apply],
        given: Sequence[ir.Ref] = (),
        fills: Mapping[ir.Buffer, Any] = MappingProxyType({}),
    ) -> None:
        self._fills = fills
        self._inputs: dict[Any, tuple[Any, DType]] = {ref.buffer: (ref, ref.layout.dtype) for ref in given}
        self._steps: list[tuple[Callable[..., Any], list[tuple[Any, DType]], list[ir.Ref]]] = []
        self._made = {ref.buffer for ref in given}
        for node in nodes:
            function, types = _function_and_types(node)
            operands = [(self._key(each, dtype), dtype) for each, dtype in zip(used_operands(node), types)]
            self._steps.append((function, operands, result_refs(node)))
            self._made.update(each.buffer for each in result_refs(node))

    def _key(self, operand: Any, dtype: DType) -> Any:
        if isinstance(operand, ir.Ref):
            if operand.buffer in self._made:
                return operand.buffer
            if operand.buffer not in self._fills:
                key = operand.buffer, operand.layout, identity(operand.offset)
                self._inputs[key] = operand, operand.layout.dtype
                return key
            operand, dtype = self._fills[operand.buffer], operand.layout.dtype
        self._inputs[len(self._inputs)] = operand, dtype
        return len(self._inputs) - 1

    def finish(self, outputs: Sequence[ir.Ref]) -> Formula:
        """The formula that gives these results."""
        results = [ref for _, _, refs in self._steps for ref in refs]
        is_double = any(ref.layout.dtype is dtypes.float64 for ref in results)
        if is_double and all(dtype is not dtypes.float64 for _, dtype in self._inputs.values()):
            self._key(0.0, dtypes.float64)  # a kernel takes its literals as float64 only if an argument is
        positions = {key: at for at, key in enumerate([*self._inputs, *(ref.buffer for ref in results)])}
        steps = [
            Step(
                function,
                tuple((positions[key], dtype.element) for key, dtype in operands),
                tuple(ref.layout.dtype.element for ref in refs),
            )
            for function, operands, refs in self._steps
        ]
        function = formula(tuple(steps), tuple(positions[ref.buffer] for ref in outputs))
        return Formula(function, *zip(*self._inputs.values()))
