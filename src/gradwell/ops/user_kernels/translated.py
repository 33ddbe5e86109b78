"""A user's kernel once it is IR. Nothing that happens later to its globals can change it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock
from gradwell.compiler.copier import Copier
from gradwell.compiler.fingerprint import fingerprint
from gradwell.compiler.frontend.values import Parameter
from gradwell.compiler.target import Target
from gradwell.runtime.kernel import Const, Kernel, Late
from gradwell.runtime.launch import Given, Launch


class Translated(Kernel):
    """It takes one argument for each parameter that the IR uses. A `Const` is compiled in.

    The maths functions differ between targets. `code_for` gives the IR for another, with the same parameters.
    """

    def __init__(
        self,
        function: FunctionType,
        code: ir.Function,
        digest: str,
        code_for: Callable[[Target], ir.Function] | None = None,
    ) -> None:
        super().__init__(function, is_users=True)
        self.code, self.digest, self._retranslate = code, digest, code_for
        used = set(ir.free_values(replace(code.body, parameters=())))
        # The stub takes floats only among its first arguments.
        self.used = sorted(
            filter(used.__contains__, code.body.parameters), key=lambda each: not each.type.is_float
        )

    def digest_of(self, signature: tuple[Any, ...], target: Target) -> str:
        return fingerprint(self.digest, signature, target)

    def function_for(self, signature: tuple[Any, ...], target: Target) -> ir.Function:
        copier = Copier(builder := Builder(ir.Position("", self.code.name, 0)))
        code = self._retranslate(target) if self._retranslate else self.code
        used = [*map(dict(zip(self.code.body.parameters, code.body.parameters)).__getitem__, self.used)]
        slots = {each.position: old for each, old in zip(signature, used) if isinstance(each, Parameter)}
        copier.values = {
            old: builder.constant(each)
            for each, old in zip(signature, used)
            if not isinstance(each, Parameter)
        }
        with builder.inside(OpenBlock(tuple(slots[at] for at in sorted(slots)))) as body:
            copier.block(code.body)
        return replace(code, body=body.close())

    def _lacks_memory(self) -> str:
        if self.code.name == self.function.__name__:
            return super()._lacks_memory()
        return (
            f"The gradient of the kernel `{self.function.__name__}` needs a tape that is too large for "
            "memory. Split its loops over several calls, and wrap those in gw.utils.checkpoint."
        )

    def launch(self, values: Mapping[ir.Value, Given | int | Const]) -> Launch:
        given = [values[each] for each in self.used]
        arguments = [
            Late(old.type) if isinstance(each, Given) else each for old, each in zip(self.used, given)
        ]
        return self.prepare(*arguments).taking(*[each for each in given if isinstance(each, Given)])


def strides_of(strides: Sequence[int], fixed_sizes: Sequence[int]) -> list[int | Const]:
    """A stride of 1 is compiled in, and so is any that steps over fixed axes alone."""
    run, small = 1, {1}
    for size in reversed(fixed_sizes):
        small.add(run := run * size)
    return [Const(stride) if stride in small else stride for stride in strides]
