"""A call of a user's kernel: what it writes, and its place among the other operations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

from gradwell.compiler import ir
from gradwell.compiler.frontend.draws import NeedsTicket
from gradwell.core.dispatch import apply
from gradwell.core.modes import modes
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.ops.generators import take_ticket
from gradwell.ops.interchange import as_array
from gradwell.ops.user_kernels.arguments import Binder, Variant
from gradwell.ops.user_kernels.signatures import described, kinds_of, stand_ins
from gradwell.ops.user_kernels.tickets import Drawing, with_ticket
from gradwell.runtime.kernel import Kernel
from gradwell.runtime.launch import Given, Launch
from gradwell.runtime.numpy_arrays import why_unwritable

_REMEMBERED_FORMS = 256


class _Form:
    """A kernel for one variant and one kind of operands."""

    def __init__(self, variant: Variant, kinds: Sequence[Any], checked: bool) -> None:
        self.variant, self.checked = variant, checked
        self.kernel = Kernel(variant.function, is_users=True)
        body = self.kernel.translate(*variant.arguments(stand_ins(kinds, variant.fixed_sizes, checked))).body
        roots = {each.buffer for each in ir.walk(body) if isinstance(each, ir.Store | ir.Accumulate)}
        # A store through a pointer that a branch chose could reach any argument of its type.
        chosen = {root.type for root in roots - set(body.parameters)}
        self.written = [
            at for at, value in enumerate(body.parameters) if value in roots or value.type in chosen
        ]
        # Dispatch takes the operands that are written first. A kernel that writes nothing can still raise.
        self.order = sorted(range(len(kinds)), key=lambda at: at not in self.written)
        self.primitive = Primitive(
            variant.function.__name__,
            lambda *operands: (),
            self._launch,
            results=(),
            updates=bool(self.written),
            prints=any(isinstance(each, ir.Print) for each in ir.walk(body)),
        )

    def _launch(self, *operands: Any) -> Launch:
        places = [self.order.index(at) for at in range(len(operands))]
        seen = described([operands[at] for at in places], self.variant.fixed_sizes, self.checked)
        return self.kernel.prepare(*self.variant.arguments(seen)).taking(*map(Given, places))

    def run(self, operands: Sequence[Any]) -> None:
        given = [operands[at] for at in self.order]
        apply(self.primitive, given, (), tuple(given[: len(self.written)]))


class UserKernel:
    """A function that runs as machine code, and writes into its tensors."""

    __name__: str

    def __init__(self, function: Callable[..., None], check_bounds: bool) -> None:
        self._binder = Binder(Kernel(function, is_users=True).function)
        self._check_bounds = check_bounds
        self._forms: dict[tuple[Any, ...], _Form] = {}
        functools.update_wrapper(self, function)

    def _form_of(self, variant: Variant, operands: Sequence[Any]) -> _Form:
        key = variant, kinds_of(operands)
        if (form := self._forms.get(key)) is None:
            if len(self._forms) >= _REMEMBERED_FORMS:
                self._forms.clear()
            try:
                form = _Form(*key, self._check_bounds)
            except NeedsTicket:
                form = _Form(*with_ticket(*key), self._check_bounds)
            self._forms[key] = form
        return form

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        variant, operands = self._binder.bind(arguments, keywords)
        tensors = {at: value for at, value in enumerate(operands) if isinstance(value, Tensor)}
        if any(not tensor.is_cpu for tensor in tensors.values()):
            raise RuntimeError(f"`{self.__name__}` got a tensor on meta, which has no data to compute on.")
        if modes.grad_enabled and any(tensor.requires_grad for tensor in tensors.values()):
            raise NotImplementedError(f"`{self.__name__}` can't be differentiated.")
        form = self._form_of(variant, operands)
        if not modes.capture:  # where what is read is copied first, if need be
            self._refuse_overlaps(tensors, form)
        if isinstance(form.variant, Drawing):
            operands.append(take_ticket(None))
        form.run(operands)

    def _refuse_overlaps(self, tensors: dict[int, Tensor], form: _Form) -> None:
        arrays = {at: as_array(tensor) for at, tensor in tensors.items()}
        for at in form.written:
            if problem := why_unwritable(
                arrays[at], [array for other, array in arrays.items() if other != at]
            ):
                raise RuntimeError(
                    f"`{self.__name__}` writes {form.variant.names[at]}, which {problem}. Pass a clone."
                )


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
