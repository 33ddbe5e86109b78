"""From the example arguments of `gw.onnx.export`, and its two ways of naming sizes, to a frozen graph."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gradwell.core.tensor import Tensor
from gradwell.deploy.freezing import Frozen, freeze
from gradwell.export import Dim
from gradwell.graph.nests import leaves, map_leaves, parts_of
from gradwell.graph.rewriting import converted
from gradwell.graph.specs import TensorSpec
from gradwell.nn.modules.module import Module

Axes = dict[int, str]


class _Flattened(Module):
    """Takes the tensors among a model's arguments, in order. The other arguments are constants."""

    def __init__(self, model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.template = map_leaves(lambda leaf: Tensor if isinstance(leaf, Tensor) else leaf, (args, kwargs))

    def forward(self, *tensors: Tensor) -> Any:
        remaining = iter(tensors)
        args, kwargs = map_leaves(lambda leaf: next(remaining) if leaf is Tensor else leaf, self.template)
        return converted(self.model)(*args, **kwargs)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.model.state_dict(*args, **kwargs) if isinstance(self.model, Module) else {}


def named_axes(tensor: str, given: Any) -> Axes:
    """From `dynamic_axes`: a list of axes, or their names."""
    return dict(given) if isinstance(given, Mapping) else {axis: f"{tensor}_{axis}" for axis in given}


def in_order_of_parameters(model: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """As PyTorch's older exporter has them. The newer one keeps the order that they were given in."""
    names = inspect.signature(getattr(model, "forward", model)).parameters
    return {name: kwargs[name] for name in (*names, *kwargs) if name in kwargs}


def freeze_example(
    model: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    input_names: Sequence[str],
    output_names: Sequence[str],
    dynamic_axes: Mapping[str, Any],
    dynamic_shapes: Any,
) -> Frozen:
    parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    positional = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    arguments = (
        dict(zip(itertools.chain(positional, (f"input{at}" for at in itertools.count())), args)) | kwargs
    )
    if not isinstance(dynamic_shapes, Mapping):
        if dynamic_shapes is not None and len(dynamic_shapes) != len(arguments):
            raise ValueError(f"`dynamic_shapes` needs an entry for each of the arguments {list(arguments)}.")
        dynamic_shapes = dict(zip(arguments, dynamic_shapes or ()))
    _require_known("dynamic_shapes", dynamic_shapes, list(arguments))
    found = [
        each for name, nest in arguments.items() for each in _tensors(name, nest, dynamic_shapes.get(name))
    ]
    names = _renamed("input_names", input_names, [name for name, _, _ in found])

    specs, sizes = [], dict[str, int]()
    for name, (_, tensor, axes) in zip(names, found):
        shape: list[Any] = list(tensor.shape)
        for axis, size_name in (axes | named_axes(name, dynamic_axes.get(name, ()))).items():
            if not -tensor.ndim <= axis < tensor.ndim:
                raise ValueError(f"The input {name!r} has {tensor.ndim} dimensions, and so no axis {axis}.")
            if sizes.setdefault(size_name, tensor.shape[axis]) != tensor.shape[axis]:
                raise ValueError(
                    f"The size {size_name!r} is {tensor.shape[axis]} in the example of {name!r}, and "
                    f"{sizes[size_name]} in an earlier one."
                )
            shape[axis] = size_name
        specs.append(TensorSpec(shape, tensor.dtype, name))
    frozen = freeze(_Flattened(model, args, kwargs), specs, sizes)
    outputs = _renamed("output_names", output_names, [str(spec.name) for spec in frozen.outputs])
    _require_known("dynamic_axes", dynamic_axes, [*names, *outputs])
    return replace(
        frozen,
        outputs=tuple(
            TensorSpec(spec.shape, spec.dtype, name) for spec, name in zip(frozen.outputs, outputs)
        ),
    )


def _tensors(name: str, nest: Any, shapes: Any) -> Iterator[tuple[str, Tensor, Axes]]:
    """Those in one argument, each with a name and its entry of `dynamic_shapes`."""
    if isinstance(nest, Tensor):
        entries = shapes.items() if isinstance(shapes, Mapping) else enumerate(shapes or ())
        axes = {axis: size for axis, size in entries if size is not None and not isinstance(size, int)}
        if odd := [size for size in axes.values() if not isinstance(size, str | Dim)]:
            raise NotImplementedError(
                f"onnx.export: `dynamic_shapes` names sizes by strings or by `Dim`, not {odd[0]!r}."
            )
        yield name, nest, {at: getattr(size, "name", size) or f"{name}_{at}" for at, size in axes.items()}
    elif any(isinstance(each, Tensor) for each in leaves(nest)):
        for at, (key, part) in enumerate((parts_of(nest) or {}).items()):
            key = key[0] if isinstance(key, tuple) else key
            entry = shapes.get(key) if isinstance(shapes, Mapping) else shapes and shapes[at]
            yield from _tensors(f"{name}_{key}", part, entry)


def _renamed(argument: str, given: Sequence[str], defaults: list[str]) -> list[str]:
    if len(given) > len(defaults):
        raise ValueError(f"`{argument}` has {len(given)} names for {len(defaults)} tensors.")
    return [*given, *defaults[len(given) :]]


def _require_known(argument: str, given: Mapping[str, Any], names: list[str]) -> None:
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"`{argument}` has an entry for {unknown[0]!r}, which is none of {names}.")
