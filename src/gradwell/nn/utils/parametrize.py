"""Computing a module's weight from other tensors, which are trained in its place."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from gradwell.core.modes import modes, no_grad
from gradwell.core.tensor import Tensor
from gradwell.nn.modules.container import ModuleDict, ModuleList
from gradwell.nn.modules.members import derive, underive
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization", "remove_parametrizations",
    "transfer_parametrizations_and_params", "type_before_parametrizations",
]  # fmt: skip

AnyModule = TypeVar("AnyModule", bound=Module)

_caches: dict[tuple[int, int], dict[ParametrizationList, Tensor]] = {}


def _scope() -> tuple[int, int]:
    """Whose cache applies. A capture has its own, since a graph outlives the block that it was made in."""
    return threading.get_ident(), id(modes.capture)


@contextmanager
def cached() -> Iterator[None]:
    """Inside this, each parametrised tensor is computed once, however often it is read."""
    scope = _scope()
    is_outermost = scope not in _caches
    _caches.setdefault(scope, {})
    try:
        yield
    finally:
        if is_outermost:
            del _caches[scope]


def _inverted(step: Module, value: Any) -> Any:
    """What a step would turn into `value`; or `value`, if it can't say."""
    if hasattr(step, "right_inverse"):
        with suppress(NotImplementedError):
            return step.right_inverse(value)
    return value


def _require_alike(found: Any, model: Tensor, source: str) -> None:
    if not isinstance(found, Tensor) or (found.shape, found.dtype) != (model.shape, model.dtype):
        given = (
            f"{found.dtype.name} {tuple(found.shape)}" if isinstance(found, Tensor) else type(found).__name__
        )
        raise ValueError(
            f"{source} must give a {model.dtype.name} tensor of {tuple(model.shape)}, but gave {given}. "
            "Pass unsafe=True if that is meant."
        )


class ParametrizationList(ModuleList):
    """The steps that make one tensor, and what they start from: `original`, or `original0` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList needs at least one module.")
        super().__init__(modules)
        self.unsafe, model = unsafe, original.detach()
        with no_grad():
            start: Any = original
            for step in reversed(list(self)):
                start = _inverted(step, start)
        self.is_tensor = isinstance(start, Tensor)
        parts = [start] if self.is_tensor else start
        if not isinstance(parts, Sequence) or not all(isinstance(each, Tensor) for each in parts):
            raise ValueError(
                f"right_inverse must give a tensor or a sequence of them, not {type(start).__name__}."
            )
        self.ntensors = len(parts)
        if self.is_tensor:
            if start.dtype is not original.dtype:
                raise ValueError(f"right_inverse may not change {original.dtype} into {start.dtype}.")
            original.data = start.detach()  # the same object, so that an optimiser still has it
            parts = [original]
        elif isinstance(original, Parameter):
            parts = [Parameter(each.detach(), original.requires_grad) for each in parts]
        for name, part in zip(self._names(), parts):
            _register(self, name, part)
        if not unsafe:
            _require_alike(self(), model, "A parametrization")

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{index}" for index in range(self.ntensors)]

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that the steps give `value`, or the nearest that they can."""
        with no_grad():
            start: Any = value
            for step in reversed(list(self)):
                if not hasattr(step, "right_inverse"):
                    raise RuntimeError(f"The parametrization {type(step).__name__} has no right_inverse.")
                start = step.right_inverse(start)
            parts, originals = [start] if self.is_tensor else start, [getattr(self, n) for n in self._names()]
            if [getattr(each, "dtype", None) for each in parts] != [each.dtype for each in originals]:
                raise ValueError(
                    f"right_inverse must give {self.ntensors} tensor(s) of the originals' dtypes."
                )
            for original, part in zip(originals, parts):
                original.data = part.detach()

    def forward(self) -> Tensor:
        first, *later = self
        value = first(*[getattr(self, name) for name in self._names()])
        for step in later:
            value = step(value)
        return value


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


@dataclass(frozen=True)
class _Parametrized:
    name: str

    def read(self, module: Module) -> Tensor:
        steps, cache = module.parametrizations[self.name], _caches.get(_scope(), {})
        if steps not in cache:
            cache[steps] = steps()
        return cache[steps]

    def write(self, module: Module, value: Tensor) -> None:
        module.parametrizations[self.name].right_inverse(value)


def _install(module: Module, name: str, steps: ParametrizationList) -> None:
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[name] = steps
    derive(module, name, _Parametrized(name))


def register_parametrization(
    module: AnyModule, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> AnyModule:
    """From now on, reading this parameter or buffer calls `parametrization` on what it was.

    If that has a `right_inverse`, the original starts at its result, and the attribute can be assigned.
    Unless `unsafe`, it is run once, to check that it keeps the shape and the dtype.

    >>> layer = gw.nn.utils.parametrize.register_parametrization(gw.nn.Linear(2, 2), "weight", gw.nn.ReLU())
    >>> list(layer.state_dict()), bool((layer.weight >= 0).all())
    (['bias', 'parametrizations.weight.original'], True)
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            value = getattr(module, tensor_name)
            _require_alike(parametrization(value), value, "A parametrization")
            _require_alike(_inverted(parametrization, value), value, "A later right_inverse")
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    original = {**module._parameters, **module._buffers}.get(tensor_name)
    if original is None:
        raise ValueError(f"{module._get_name()} has no parameter or buffer named {tensor_name!r}.")
    _install(module, tensor_name, ParametrizationList([parametrization], original, unsafe))
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module has a parametrization, or by default any of them."""
    found = getattr(module, "parametrizations", None)
    return isinstance(found, ModuleDict) and (len(found) > 0 if tensor_name is None else tensor_name in found)


def remove_parametrizations(
    module: AnyModule, tensor_name: str, leave_parametrized: bool = True
) -> AnyModule:
    """Make the tensor an ordinary one again: with its present value, or else its original one."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{module._get_name()} has no parametrization on {tensor_name!r}.")
    steps = module.parametrizations[tensor_name]
    if steps.is_tensor:
        tensor = steps.original
        if leave_parametrized:
            with no_grad():
                tensor.data = steps().detach()
    elif leave_parametrized:
        tensor = steps().detach()
        if isinstance(steps.original0, Parameter):
            tensor = Parameter(tensor, steps.original0.requires_grad)
    else:
        raise ValueError(
            f"{tensor_name!r} is made from several tensors, so it has no original to go back to."
        )
    underive(module, tensor_name)
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    _register(module, tensor_name, tensor)
    return module


def type_before_parametrizations(module: Module) -> type:
    """The module's class, which in Gradwell a parametrization doesn't change."""
    return type(module)


def transfer_parametrizations_and_params(
    from_module: Module, to_module: AnyModule, tensor_name: str | None = None
) -> AnyModule:
    """Give a second module the very steps and originals of one parametrised tensor, or of all."""
    if is_parametrized(from_module):
        for name in list(from_module.parametrizations) if tensor_name is None else [tensor_name]:
            steps = copy.copy(from_module.parametrizations[name])
            vars(steps).update(
                {key: each.copy() for key, each in vars(steps).items() if isinstance(each, dict)}
            )
            _install(to_module, name, steps)
    return to_module
