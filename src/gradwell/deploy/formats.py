"""Which format a path names, and who writes and reads it. A format's module is imported on first use."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gradwell.deploy.fixed_sizes import refuse_fixed_sizes
from gradwell.deploy.freezing import freeze
from gradwell.deploy.model import Model

NATIVE_SUFFIXES = (".so", ".dll", ".dylib", ".o", ".wasm")
# Each has `write(frozen, path)`, and the native one takes `target` too. It leaves a whole file or none.
_WRITERS = {".gwm": "gwm", ".onnx": "onnx_export", ".tflite": "litert"} | dict.fromkeys(
    NATIVE_SUFFIXES, "native"
)
_READERS = {".gwm": "gwm", ".onnx": "onnx_import"}  # each has `read(path)`


def export(
    model: Callable[..., Any],
    inputs: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    example_sizes: Mapping[str, int] | None = None,
) -> None:
    """Write a module or a function in the format that the path's suffix names.

    `inputs` has a `TensorSpec` or an example tensor for each argument. `target` is the machine that native
    code is for, such as "aarch64-linux". `example_sizes` has a value to trace a named size at, for a model
    that needs a particular one.
    """
    path = Path(path)
    writer = _module_for(path, _WRITERS, "export")
    if target is not None and path.suffix.lower() not in NATIVE_SUFFIXES:
        raise ValueError(
            f"`target` is for native code, and a {path.suffix} file is the same on every machine."
        )
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"Can't export {str(path)!r}: the folder {str(path.parent)!r} does not exist."
        )
    frozen = freeze(model, inputs, example_sizes)
    if unknown := [name for name in example_sizes or () if name not in frozen.sizes]:
        raise ValueError(f"`example_sizes` has {unknown[0]!r}, and the named sizes are {list(frozen.sizes)}.")
    refuse_fixed_sizes(frozen.assumptions)
    writer.write(frozen, path, **({} if target is None else {"target": target}))


def load(path: str | os.PathLike[str]) -> Model:
    """The model in a `.gwm` or `.onnx` file. It needs no source, and runs no Python from the file."""
    return _module_for(Path(path), _READERS, "load").read(Path(path))


def _module_for(path: Path, modules: dict[str, str], action: str) -> Any:
    if path.suffix.lower() not in modules:
        hint = f" `gw.jit.{'load' if modules is _READERS else 'save'}` takes a saved graph under any name."
        raise ValueError(
            f"Can't {action} {str(path)!r}: its suffix must be one of {', '.join(modules)}.{hint}"
        )
    return importlib.import_module(f"gradwell.deploy.{modules[path.suffix.lower()]}")
