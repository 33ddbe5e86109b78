"""A call of a user's kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from gradwell.compiler.frontend.draws import NeedsTicket
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.ops.generators import take_ticket
from gradwell.ops.user_kernels.arguments import Binder, Variant, kinds_of
from gradwell.ops.user_kernels.forms import Form
from gradwell.ops.user_kernels.gradients import run_recorded
from gradwell.ops.user_kernels.overlaps import find_overlap
from gradwell.ops.user_kernels.tickets import Drawing, with_ticket
from gradwell.runtime.kernel import Kernel
from gradwell.runtime.targets import current_target

_REMEMBERED_FORMS = 256


class UserKernel:
    """A function that runs as machine code, and writes into its tensors."""

    __name__: str
    gradient_rule: Callable[..., None] | None = None

    def __init__(self, function: Callable[..., None], check_bounds: bool) -> None:
        self._binder = Binder(Kernel(function, is_users=True).function)
        self._check_bounds = check_bounds
        self._forms: dict[tuple[Any, ...], Form] = {}
        functools.update_wrapper(self, function)

    def _form_of(self, variant: Variant, operands: Sequence[Any]) -> Form:
        kinds, target = kinds_of(operands), current_target()
        key = variant, kinds, target.name
        if (form := self._forms.get(key)) is None:
            if len(self._forms) >= _REMEMBERED_FORMS:
                self._forms.clear()
            try:
                form = Form(variant, kinds, target, self._check_bounds)
            except NeedsTicket:
                form = Form(*with_ticket(variant, kinds), target, self._check_bounds)
            self._forms[key] = form
        return form

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        variant, operands = self._binder.bind(arguments, keywords)
        tensors = {at: value for at, value in enumerate(operands) if isinstance(value, Tensor)}
        if modes.capture:
            modes.capture.note_histories([*tensors.values()])
        if any(not tensor.is_cpu for tensor in tensors.values()):
            raise RuntimeError(f"`{self.__name__}` got a tensor on meta, which has no data to compute on.")
        form = self._form_of(variant, operands)
        for at in form.written:
            if problem := find_overlap(tensors[at], [each for other, each in tensors.items() if other != at]):
                raise RuntimeError(
                    f"`{self.__name__}` writes {variant.names[at]}, which {problem}. Pass a clone."
                )
        if isinstance(form.variant, Drawing):
            operands.append(take_ticket(None))
        if modes.grad_enabled and (needs := [at for at, each in tensors.items() if each.requires_grad]):
            run_recorded(form, operands, tuple(needs), self.gradient_rule, form.run)
        else:
            form.run(operands)


@overload
def kernel(function: Callable[..., None], /) -> UserKernel: ...
@overload
def kernel(*, check_bounds: bool = True) -> Callable[[Callable[..., None]], UserKernel]: ...
def kernel(function: Callable[..., None] | None = None, /, *, check_bounds: bool = True) -> Any:
    """Compile a function of tensors, NumPy arrays and numbers into threaded, vectorised machine code.

    It writes its results into its tensors. `for i in gw.parallel(n)` is a loop whose iterations are
    independent. An index out of range raises `IndexError`, unless `check_bounds` is False.
    """
    decorate = functools.partial(UserKernel, check_bounds=check_bounds)
    return decorate if function is None else decorate(function)
