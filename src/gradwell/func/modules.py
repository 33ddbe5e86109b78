"""Modules as functions of their parameters and buffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from gradwell.core.modes import no_grad
from gradwell.core.tensor import Tensor
from gradwell.nn.modules.module import Module
from gradwell.ops.joining import stack

Tensors = Mapping[str, Tensor]


def _merged(given: Tensors | Sequence[Tensors]) -> dict[str, Tensor]:
    groups = given if isinstance(given, Sequence) else [given]
    if not all(isinstance(group, Mapping) for group in groups):
        raise ValueError(
            "functional_call: expected a dict of parameters and buffers, or a sequence of dicts."
        )
    if repeated := [name for name, n in Counter(name for each in groups for name in each).items() if n > 1]:
        raise ValueError(f"functional_call: {repeated} appear in more than one of the dicts.")
    return {name: tensor for group in groups for name, tensor in group.items()}


def _with_ties(given: Tensors, own: Tensors) -> dict[str, Tensor]:
    """Each value under all the names of the tensor that it replaces."""
    names: dict[int, str] = {}
    for name in (name for name in given if name in own):
        first = names.setdefault(id(own[name]), name)
        if given[first] is not given[name]:
            raise ValueError(
                f"functional_call: {first!r} and {name!r} are tied, but got two values. Give one, "
                "or pass tie_weights=False."
            )
    return {**given, **{name: given[names[id(each)]] for name, each in own.items() if id(each) in names}}


def _table_for(module: Module, name: str) -> tuple[dict[str, Any], str]:
    path, _, key = name.rpartition(".")
    owner = module.get_submodule(path)
    if key in owner._modules or not isinstance(vars(owner).get(key), Tensor | None):
        raise TypeError(f"functional_call: the module's {name!r} isn't a tensor.")
    return next((each for each in (owner._parameters, owner._buffers) if key in each), vars(owner)), key


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Tensors | Sequence[Tensors],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with other tensors in place of the parameters and buffers of these names.

    `args` is a tuple, or the only argument. Tied tensors stay tied unless `tie_weights` is off. With
    `strict`, the names must be exactly the module's. If the module assigns a new tensor to one of them, and
    there is a single dict, that gets it.

    >>> layer = gw.nn.Linear(2, 1, bias=False)
    >>> gw.func.functional_call(layer, {"weight": gw.ones(1, 2)}, gw.ones(2))
    tensor([2.])
    """
    if not isinstance(module, Module):
        raise TypeError(f"functional_call: expected a Module, but got {type(module).__name__}.")
    given = _merged(parameter_and_buffer_dicts)
    own = dict(
        (*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False))
    )
    tensors = _with_ties(given, own) if tie_weights else given
    if strict and tensors.keys() != own.keys():
        raise RuntimeError(
            f"functional_call: Unexpected key(s): {sorted(tensors.keys() - own.keys())}. "
            f"Missing key(s): {sorted(own.keys() - tensors.keys())}."
        )
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    places = {name: _table_for(module, name) for name in tensors}
    with ExitStack() as undo:
        for name, (table, key) in places.items():
            if not isinstance(tensors[name], Tensor | None):
                raise TypeError(f"functional_call: {name!r} is {type(tensors[name]).__name__}, not a tensor.")
            if key in table:
                undo.callback(table.__setitem__, key, table[key])
            else:
                undo.callback(table.pop, key, None)
            table[key] = tensors[name]
        result = module(*args, **kwargs or {})
        for name, tensor in given.items() if isinstance(parameter_and_buffer_dicts, dict) else ():
            table, key = places[name]
            if table.get(key, tensor) is not tensor:
                parameter_and_buffer_dicts[name] = table[key]  # type: ignore[index]
        return result


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, stacked by name, to `vmap` a `functional_call` over.

    The results are new leaves, which an optimiser can take.
    """
    if not len(models):
        raise RuntimeError("stack_module_state: expected at least one module.")
    if len({(type(model), model.training) for model in models}) > 1:
        raise RuntimeError("stack_module_state: the modules must be of one class, and in one training mode.")

    def stacked(tables: Sequence[Tensors]) -> dict[str, Tensor]:
        if any(table.keys() != tables[0].keys() for table in tables):
            raise RuntimeError("stack_module_state: the modules' parameters or buffers have different names.")
        found = {}
        for name, first in tables[0].items():
            if any(table[name].requires_grad != first.requires_grad for table in tables):
                raise RuntimeError(
                    f"stack_module_state: only some of the modules' {name!r} require gradients."
                )
            with no_grad():
                found[name] = stack([table[name] for table in tables]).requires_grad_(first.requires_grad)
        return found

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])
