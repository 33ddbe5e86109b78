"""PyTorch's names for `gw.function`, and for saving and loading graphs as `.gwm` files."""

from __future__ import annotations

import copy
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any
from typing import Final as Final

import numpy as np

from gradwell.core.devices import cpu, resolve
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.graph.cache import GraphCache
from gradwell.graph.capture import Call
from gradwell.graph.function import CapturedFunction, function
from gradwell.graph.specs import TensorSpec
from gradwell.ops.checks import unsupported
from gradwell.ops.creation import as_tensor

File = str | os.PathLike[str] | IO[bytes]
# Of a call: a spec for each tensor, and a class for the rest.
Outline = tuple[tuple[Any, ...], dict[str, Any]]


def _outline(args: Any, kwargs: Mapping[str, Any]) -> Outline:
    def outlined(value: Any) -> Any:
        if isinstance(value, Tensor | np.ndarray):
            return TensorSpec(tuple(value.shape), as_tensor(value).dtype)
        return value if isinstance(value, TensorSpec) else type(value)

    positional = args if isinstance(args, tuple | list) else (args,)
    return tuple(map(outlined, positional)), {name: outlined(each) for name, each in kwargs.items()}


class ScriptFunction(CapturedFunction):
    """A captured function that knows the shapes of its example, or of a call, and so can be saved."""

    def __init__(self, function: Callable[..., Any], example: Outline | None) -> None:
        super().__init__(function, None, is_strict=True)
        self._example = example
        self._called_with: Outline | None = None

    def _capture(self, cache: GraphCache, call: Call) -> bool:
        self._called_with = _outline(call.args, call.kwargs)
        return super()._capture(cache, call)

    def save(self, f: File, _extra_files: Any = None) -> None:
        """`gw.jit.save(self, f)`."""
        save(self, f, _extra_files)


def _scripted(target: Any, example: Outline | None) -> Any:
    if isinstance(target, type) or not callable(target):
        return function(target)  # for its error
    capture = functools.partial(ScriptFunction, example=example)
    is_module = hasattr(type(target), "_with_captured_forward")
    return target._with_captured_forward(capture) if is_module else capture(target)


def script(obj: Any, *, example_inputs: Any = None) -> Any:
    """`gw.function(obj)`. It captures at the first call, so only `save` needs a call or examples.

    `example_inputs` is a list with a tuple of arguments.
    """
    examples = next(iter(example_inputs.values())) if isinstance(example_inputs, dict) else example_inputs
    return _scripted(obj, _outline(examples[0], {}) if isinstance(examples, list) and examples else None)


def trace(
    func: Any,
    example_inputs: Any = None,
    *,
    check_trace: bool = True,
    strict: bool = True,
    example_kwarg_inputs: Mapping[str, Any] | None = None,
) -> Any:
    """`gw.function(func)`. Unlike PyTorch's, it keeps the control flow, so there is nothing to check."""
    if example_inputs is None and example_kwarg_inputs is None:
        return _scripted(func, None)
    return _scripted(
        func, _outline(() if example_inputs is None else example_inputs, example_kwarg_inputs or {})
    )


def save(m: Any, f: File, _extra_files: Any = None) -> None:
    """Write a traced, scripted or loaded model as a `.gwm` file, whatever the suffix.

    The sizes of its examples stay open wherever the model allows. An `input_signature` says so itself.
    """
    from gradwell.deploy import Model, freezing, gwm
    from gradwell.deploy.open_sizes import freeze_open

    unsupported("jit.save", _extra_files=_extra_files or None)
    if isinstance(m, Model):
        return gwm.write(freezing.freeze(m, m.inputs), f)
    captured = getattr(m, "forward", m)
    if not isinstance(captured, CapturedFunction):
        raise TypeError(
            f"jit.save: this {type(m).__name__} is neither traced nor scripted. Save "
            "`gw.jit.trace(model, example)`, or call `gw.deploy.export`."
        )
    model = captured.__wrapped__
    if (owner := getattr(model, "__self__", None)) is not None and getattr(owner, "forward", None) == model:
        model = owner  # with its hooks
    if signature := captured._shared.signature:
        return gwm.write(freezing.freeze(model, signature.specs), f)
    specs = _example_specs(captured)
    is_open = any(not isinstance(size, int) for spec in specs for size in spec.shape)
    gwm.write((freezing.freeze if is_open else freeze_open)(model, specs), f)


def _example_specs(captured: CapturedFunction) -> Sequence[TensorSpec]:
    from gradwell.deploy import ExportError

    example = (captured._example or captured._called_with) if isinstance(captured, ScriptFunction) else None
    if example is None:
        raise ExportError(
            "jit.save: a graph is made for inputs of known dtypes and dimensions, and this model has had "
            "none. Call the scripted model once before saving it, or save `gw.jit.trace(model, example)`."
        )
    bound = inspect.signature(captured.__wrapped__).bind(*example[0], **example[1])
    if bound.kwargs or not all(isinstance(each, TensorSpec) for each in bound.args):
        raise ExportError(
            "jit.save: a saved graph takes tensors for its first arguments, and nothing else. Wrap the model "
            "in a function or a module that takes just those, and supplies the other arguments."
        )
    return bound.args


def load(f: File, map_location: Any = None, _extra_files: Any = None) -> Any:
    """The model in a `.gwm` file, whatever the suffix. It runs no Python from the file.

    As in PyTorch, it nests its results as the original did, and the same parameters require gradients.
    """
    from gradwell.deploy import gwm

    unsupported("jit.load", _extra_files=_extra_files or None)
    if map_location is not None and resolve(map_location) is not cpu:
        raise NotImplementedError(f"jit.load: a saved graph runs on the CPU, and not on {map_location!r}.")
    return gwm.read(f, as_original=True)


def freeze(mod: Any, preserved_attrs: Any = None, optimize_numerics: bool = True) -> Any:
    """A copy of a traced or scripted module that needs no gradients. It keeps every attribute."""
    unsupported("jit.freeze", optimize_numerics=not optimize_numerics)
    if mod.training:
        raise RuntimeError("jit.freeze: only a module in evaluation mode can be frozen. Call `eval()` first.")
    return copy.deepcopy(mod).requires_grad_(False)


def optimize_for_inference(mod: Any, other_methods: Any = None) -> Any:
    """`freeze` in evaluation mode. Every graph is optimised anyway."""
    return copy.deepcopy(mod).eval().requires_grad_(False)


def is_tracing() -> bool:
    """Whether this thread is capturing a graph."""
    return modes.capture is not None


def is_scripting() -> bool:
    """False: a captured function is ordinary Python, and needs no path for TorchScript's sake."""
    return False


def export(fn: Any) -> Any:
    """The method as it is, since a captured module keeps all of its methods."""
    return fn


def unused(fn: Any) -> Any:
    """The function as it is, since only what runs is captured."""
    return fn


def ignore(drop: Any = False) -> Any:
    """A decorator that changes nothing: Python that TorchScript can't read is no trouble to a capture."""
    return drop if callable(drop) else unused


def annotate(the_type: Any, the_value: Any) -> Any:
    """The value, which needs no type."""
    return the_value
