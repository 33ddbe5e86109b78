"""An export's kernels, each fitted to the calls that it gets, and written out for every vector width."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.backend.functions import write_module
from gradwell.compiler.backend.machine_code import Source
from gradwell.compiler.frontend.values import Parameter, leaves
from gradwell.compiler.passes.specialize import on_one_thread, specialize
from gradwell.compiler.pipeline import lower
from gradwell.compiler.target import Target
from gradwell.deploy.native.calls import Call, Slot, Variant
from gradwell.graph.assembly import bits_of
from gradwell.graph.symbols import Number


class ExportedKernel:
    """A slot that has one number in all of `calls` is compiled in, and left out of the argument block."""

    def __init__(self, variant: Variant, calls: Sequence[Call], targets: Sequence[Target]) -> None:
        self.targets, self._constants = targets, _constants(variant, calls)
        functions = [variant.kernel.function_for(variant.signature, target) for target in targets]
        self._is_thorough = functions[0].interruptible  # as in `write_function`
        self.functions: list[ir.Function] = [
            on_one_thread(lower(specialize(function, self._constants), target))
            for function, target in zip(functions, targets)
        ]
        name = re.sub("[^A-Za-z_]", "", functions[0].name)[:64]
        digest = hashlib.sha256(repr((variant.digest, self._constants)).encode()).hexdigest()[:16]
        self.symbols = [f"gradwell_{name}_{digest}_{width}" for width in range(len(targets))]

    def passed(self, call: Call) -> list[Slot]:
        return [slot for at, slot in enumerate(call.slots) if at not in self._constants]

    def modules(self) -> Iterable[tuple[Source, Target]]:
        for function, symbol, target in zip(self.functions, self.symbols, self.targets):
            yield Source(write_module(function, symbol, target).text, self._is_thorough), target


def _constants(variant: Variant, calls: Sequence[Call]) -> dict[int, Any]:
    found = {}
    for parameter in leaves(variant.signature):
        if calls and isinstance(parameter, Parameter) and not parameter.type.pointee:
            slots = [call.slots[parameter.position] for call in calls]
            if all(
                isinstance(slot.value, int | float) and not isinstance(slot.value, Number) for slot in slots
            ):
                bits = {bits_of(*slot) for slot in slots}
                if len(bits) == 1:
                    found[parameter.position] = slots[0].value if parameter.type.is_float else bits.pop()
    return found
