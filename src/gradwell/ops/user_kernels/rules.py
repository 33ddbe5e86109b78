"""How a kernel's own gradient rule is called."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from gradwell.core.modes import as_captured
from gradwell.core.tensor import Tensor
from gradwell.ops.user_kernels.forms import Form


class BoundRule:
    """A rule, with all that one call of the kernel had besides its operands.

    It gets the gradient of an implicit operand by a keyword: `grad_weight` for `self.weight`.
    """

    def __init__(self, rule: Callable[..., None], form: Form, needs: Collection[int]) -> None:
        self._rule, self._name, self._call = rule, form.name, form.variant.needs.latest
        self._keywords: dict[int, str] = {}
        for at, place in enumerate(form.variant.outside, len(self._call.names)):
            name = self._call.reach.found[place].name
            keyword = "_".join(["grad", *re.findall(r"\w+", name.removeprefix("self."))])
            if at in form.written:
                raise RuntimeError(
                    f"The kernel `{form.name}` has a gradient rule, which couldn't see the old contents of "
                    f"`{name}`. Pass that tensor as an argument."
                )
            if keyword in inspect.signature(rule).parameters and keyword not in self._keywords.values():
                self._keywords[at] = keyword
            elif at in needs:
                raise TypeError(
                    f"The kernel `{form.name}` reads `{name}`, which needs a gradient. Give its rule a last "
                    f"parameter `{keyword}` to add that into, or pass the tensor as an argument."
                )

    def __call__(self, operands: Sequence[Any], gradients: Mapping[int, Tensor]) -> None:
        call = self._call
        now = call.reach.renewed()
        if now is None or any(a.array is not b.array for a, b in zip(now.found, call.reach.found)):
            raise RuntimeError(
                f"A global or an attribute that the kernel `{self._name}` reads has changed since the call, "
                "and its gradient rule would see the new value. Pass the value as an argument."
            )
        positional, keywords = call.with_operands(operands)
        own = [gradient for at, gradient in gradients.items() if at < len(call.names)]
        implicit = {keyword: gradients.get(at) for at, keyword in self._keywords.items()}
        if as_captured(self._rule)(*positional, *own, **dict(keywords), **implicit) is not None:
            raise TypeError(
                f"The gradient rule of the kernel `{self._name}` must write into its gradients, and return "
                "nothing."
            )
