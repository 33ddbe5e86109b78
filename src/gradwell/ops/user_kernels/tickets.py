"""A kernel that draws random numbers has one more operand: a ticket of the default generator."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gradwell.compiler.frontend.draws import Ticket
from gradwell.core import dtypes
from gradwell.ops.user_kernels.arguments import Variant


class Drawing(Variant):
    """A variant whose last operand is the ticket."""

    def arguments(self, operands: Sequence[Any]) -> tuple[Any, ...]:
        return *super().arguments(operands[:-1]), Ticket(operands[-1])


def with_ticket(variant: Variant, kinds: Sequence[Any]) -> tuple[Drawing, tuple[Any, ...]]:
    longer = replace(variant, names=(*variant.names, "the ticket"), fixed_sizes=(*variant.fixed_sizes, ()))
    return Drawing(**vars(longer)), (*kinds, (dtypes.int64, 1))
