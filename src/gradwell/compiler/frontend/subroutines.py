"""Functions that are marked `out_of_line`: one copy in a kernel for each kind of call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock
from gradwell.compiler.errors import Unsupported
from gradwell.compiler.frontend.arithmetic import Arithmetic
from gradwell.compiler.frontend.values import Closure, Loop, Slot, fill, map_leaves, same, slots
from gradwell.compiler.types import int64


@dataclass
class Subroutines:
    functions: list[ir.Function] = field(default_factory=list)
    _calls: list[tuple[FunctionType, Any]] = field(default_factory=list)  # what each was made for

    def invoke(
        self,
        numbers: Arithmetic,
        function: FunctionType,
        arguments: tuple[Any, ...],
        inline: Callable[[Builder, tuple[Any, ...]], Any],
    ) -> None:
        """Add a call. If it is of a new kind, `inline(builder, arguments)` writes the subroutine's body."""
        template = map_leaves(_slot_if_passed, arguments)
        passed = tuple(numbers.convert(leaf, slot.type) for slot, leaf in slots(template, arguments))
        index = next((i for i, call in enumerate(self._calls) if same(call, (function, template))), None)
        if index is None:
            builder, parameters = Builder(numbers.builder.position), [ir.Value(each.type) for each in passed]
            with builder.inside(OpenBlock(tuple(parameters))) as block:
                if inline(builder, fill(template, iter(parameters))) is not None:
                    raise Unsupported(
                        f"`{function.__name__}` is out of line, so it can't return a value.",
                        "Write its results into a buffer.",
                    )
            index = len(self.functions)
            self.functions.append(ir.Function(function.__name__, block.close()))
            self._calls.append((function, template))
        numbers.builder.add(ir.Invoke(numbers.builder.position, index, passed))


def _slot_if_passed(leaf: Any) -> Any:
    if isinstance(leaf, Closure | Loop):
        raise Unsupported(
            "an out-of-line function can't take a range or a function that is made inside the kernel.",
            "Pass numbers, buffers and functions of a module.",
        )
    return Slot(leaf.type) if isinstance(leaf, ir.Value) else Slot(int64) if type(leaf) is int else leaf
