"""Checkpoints: Python values and tensors in one safetensors file. docs/checkpoints.md gives the format.

`structure` turns the values into JSON, `tensors` lays out their memory, and `container` is the file.
"""

from __future__ import annotations

from typing import Any

from gradwell.ops.checks import unsupported
from gradwell.serialization import container, structure
from gradwell.serialization.errors import CheckpointError
from gradwell.serialization.files import File, name_of, reading, write
from gradwell.serialization.tensors import MapLocation, TensorReader, TensorWriter

__all__ = ["CheckpointError", "load", "save"]


def save(
    obj: Any,
    f: File,
    pickle_module: Any = None,
    pickle_protocol: int | None = None,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write tensors, numbers and strings, in any nest of dicts, lists and tuples, to a path or a binary file.

    A file at the path is replaced in one step, so a save that fails leaves it whole.

    >>> import io
    >>> file = io.BytesIO()
    >>> gw.save({"step": 7, "weight": gw.ones(2)}, file)
    >>> gw.load(io.BytesIO(file.getvalue()))
    {'step': 7, 'weight': tensor([1., 1.])}
    """
    unsupported(
        "gw.save",
        pickle_module=pickle_module,
        pickle_protocol=pickle_protocol,
        _use_new_zipfile_serialization=not _use_new_zipfile_serialization,
    )
    tensors = TensorWriter()
    root = structure.encode(obj, tensors.add)
    arrays, tables = tensors.finish()
    write(f, container.pack({"root": root, **tables}, arrays))


def load(
    f: File,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what `save` wrote, or any safetensors file as a dict of tensors.

    It never runs code from the file, whatever `weights_only` is. `map_location` is the device for the
    tensors, or a dict from saved devices to new ones. A file that can't be read raises `CheckpointError`.
    """
    unsupported("gw.load", pickle_module=pickle_module, mmap=mmap, **pickle_load_args)
    try:
        with reading(f) as stream:
            document, arrays = container.unpack(stream)
        reader = TensorReader(arrays, map_location)
        if document is None:
            return {name: reader.entry(name) for name in list(arrays)}
        try:
            return structure.decode(document["root"], reader.tensors(document))
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            raise CheckpointError(f"its description of the saved values is malformed ({error!r}).") from error
    except CheckpointError as error:
        raise CheckpointError(f"Can't load {name_of(f)}: {error}") from error.__cause__
