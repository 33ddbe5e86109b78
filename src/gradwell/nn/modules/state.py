"""A module's state dict: its parameters and buffers by dotted path, and the way back."""

from __future__ import annotations

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from gradwell.core.hooks import RemovableHandle
from gradwell.core.modes import no_grad
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.nn.parameter import Parameter

if TYPE_CHECKING:
    from gradwell.nn.modules.module import Module

STATE_HOOK_TABLES = (
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)
_EXTRA_STATE = "_extra_state"

Hook = Callable[..., Any]
Place = tuple[dict[str, Any], str]  # a module's table, and a name in it


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` didn't find, and what it had no place for."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


@dataclass(frozen=True)
class _WithoutModule:
    """A hook that doesn't take the module. Unlike a closure, it can be pickled."""

    hook: Hook

    def __call__(self, module: Stateful, *arguments: Any) -> Any:
        return self.hook(*arguments)


class Stateful:
    """The part of `Module` that is saved and loaded."""

    _version = 1  # recorded in a state dict's `_metadata`, for `_load_from_state_dict` to read
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]
    _state_dict_pre_hooks: dict[int, Hook]
    _state_dict_hooks: dict[int, Hook]
    _load_state_dict_pre_hooks: dict[int, Hook]
    _load_state_dict_post_hooks: dict[int, Hook]

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep something besides tensors in the state dict."""
        raise RuntimeError(f"{type(self).__name__} doesn't define get_extra_state().")

    def set_extra_state(self, state: Any) -> None:
        """Take back what `get_extra_state` gave."""
        raise RuntimeError(f"{type(self).__name__} doesn't define set_extra_state().")

    def _own_state(self) -> dict[str, Tensor]:
        tensors = {**self._parameters, **self._buffers}
        skipped = self._non_persistent_buffers_set
        return {name: each for name, each in tensors.items() if each is not None and name not in skipped}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if type(self).get_extra_state is not Stateful.get_extra_state:
            destination[prefix + _EXTRA_STATE] = self.get_extra_state()

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted path. They share the module's memory.

        >>> list(gw.nn.Sequential(gw.nn.Linear(2, 3)).state_dict())
        ['0.weight', '0.bias']
        """
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in list(self._state_dict_hooks.values()):
            if (given := hook(self, destination, prefix, metadata)) is not None:
                destination = given
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors, not its children's. Override it to read older checkpoints."""
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        own, assign = self._own_state(), local_metadata.get("assign_to_params_buffers", False)
        has_extra = type(self).set_extra_state is not Stateful.set_extra_state
        names = [*own, *[_EXTRA_STATE] * has_extra]
        for name in names:
            key = prefix + name
            if key not in state_dict:
                missing_keys += [key] * strict
            elif name not in own:
                self.set_extra_state(state_dict[key])
            elif problem := self._load_tensor(key, name, own[name], state_dict[key], assign):
                error_msgs.append(problem)
        for key in state_dict if strict else ():
            name, dot, _ = key.removeprefix(prefix).partition(".")
            is_known = self._modules.get(name) is not None if dot else name in names
            if key.startswith(prefix) and not is_known:
                unexpected_keys.append(key)

    def _load_tensor(self, key: str, name: str, own: Tensor, given: Any, assign: bool) -> str | None:
        """Returns what is wrong, if anything."""
        if not isinstance(given, Tensor):
            return f'"{key}" must be a tensor, and the checkpoint has a {type(given).__name__}.'
        if not own.ndim and given.shape == (1,):
            given = given.reshape(())
        if given.shape != own.shape:
            return (
                f"size mismatch for {key}: the checkpoint has shape {tuple(given.shape)}, "
                f"and the model has {tuple(own.shape)}."
            )
        if own.is_meta and not given.is_meta and not assign:
            message = f"{key} is on the meta device, so copying into it does nothing. Pass assign=True."
            warn(message)
        try:
            with no_grad():
                if not assign:
                    own.copy_(given)
                elif name in self._buffers:
                    setattr(self, name, given.detach() if isinstance(given, Parameter) else given)
                else:
                    given = given if isinstance(given, Parameter) else Parameter(given, False)
                    setattr(self, name, given.requires_grad_(own.requires_grad))
        except RuntimeError as error:
            return f'While loading "{key}": {error}'
        return None

    def _places(self) -> Iterator[Place]:
        tables: list[dict[str, Any]] = [self._parameters, self._buffers]
        yield from ((table, name) for table in tables for name in table if table[name] is not None)
        for child in self._modules.values():
            if child is not None:
                yield from child._places()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy a state dict's values into this module, or with `assign` adopt its very tensors.

        One error lists every misshapen key and, if `strict`, every missing and unexpected one.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"Expected state_dict to be dict-like, got {type(state_dict).__name__}.")
        if odd := [key for key in state_dict if not isinstance(key, str)]:
            raise TypeError(f"A state dict's keys are strings, and this one has {odd[0]!r}.")
        metadata = getattr(state_dict, "_metadata", None) or {}
        keys, errors = IncompatibleKeys([], []), list[str]()

        def load(module: Stateful, state: dict[str, Any], prefix: str) -> None:
            local = copy.copy(metadata.get(prefix[:-1], {}))
            if assign:
                local["assign_to_params_buffers"] = True
            module._load_from_state_dict(state, prefix, local, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    start = f"{prefix}{name}."
                    load(child, {key: each for key, each in state.items() if key.startswith(start)}, start)
            for hook in list(module._load_state_dict_post_hooks.values()):
                hook(module, keys)

        ties: dict[Tensor, list[Place]] = defaultdict(list)
        for table, name in self._places() if assign else ():
            ties[table[name]].append((table, name))
        load(self, OrderedDict(state_dict), "")
        for old, places in ties.items():
            _tie_again(old, places)

        for kind, found in zip(("Unexpected", "Missing"), reversed(keys)):
            if strict and found:
                listed = ", ".join(f'"{key}"' for key in found)
                errors.insert(0, f"{kind} key(s) in state_dict: {listed}.")
        if errors:
            raise RuntimeError(
                "\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors])
            )
        return keys

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict`."""
        return RemovableHandle.add(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` after `state_dict`, to edit it."""
        return RemovableHandle.add(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Before loading, call `hook` with the module and the arguments of `_load_from_state_dict`."""
        return RemovableHandle.add(self._load_state_dict_pre_hooks, hook)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may edit the two lists."""
        return RemovableHandle.add(self._load_state_dict_post_hooks, hook)

    # Libraries still use PyTorch's older, private forms.
    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return self.register_load_state_dict_pre_hook(hook if with_module else _WithoutModule(hook))


def _tie_again(old: Tensor, places: list[Place]) -> None:
    """Places that shared a tensor all get the last one assigned to any of them, as copying would give."""
    assigned = [table[name] for table, name in places if table.get(name, old) is not old]
    for table, name in places if assigned else ():
        table[name] = assigned[-1]
