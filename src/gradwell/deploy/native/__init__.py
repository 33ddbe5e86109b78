"""Native export: one library, with a C header, that runs a model at all of its sizes without Python.

Start at `building.py`. The modules come in this order:

| Step | Modules |
|---|---|
| Python that runs on named sizes | `facts`, `decisions` |
| Which sizes are valid, and each node's calls | `valid_sizes`, `calls` |
| Memory | `weights`, `arena`, `scratch`, `workspace` |
| Code | `kernels`, `table`, `arithmetic`, `header` |
| The file | `machines`, `objects`, `routines`, `linking` |
"""

from contextlib import ExitStack
from pathlib import Path

from gradwell.deploy.freezing import Frozen
from gradwell.deploy.native.building import build
from gradwell.deploy.native.header import header_text, identifier_for
from gradwell.deploy.native.linking import import_library, link, require_linkers
from gradwell.deploy.native.machines import Machine, machine_for
from gradwell.deploy.native.valid_sizes import ValidSizes
from gradwell.runtime.files import replacing


def write(frozen: Frozen, path: Path, target: str | None = None) -> None:
    write_for(machine_for(target, path.suffix), frozen, path)


def write_for(machine: Machine, frozen: Frozen, path: Path) -> None:
    """Write the library and its header, and for a `.dll` the import library: all of them, or none."""
    require_linkers()
    stem = path.stem.removeprefix("lib") or path.stem
    name, valid = identifier_for(stem), ValidSizes(frozen)
    library = build(frozen, valid, name, machine)
    files = {
        path.with_name(f"{stem}.h"): header_text(frozen, valid, name, machine.name).encode(),
        path: link(library.modules, library.data, library.exported, machine, path.suffix, path.stem),
    }
    if path.suffix.lower() == ".dll":
        files[path.with_suffix(".lib")] = import_library(library.exported, machine, path.name)
    with ExitStack() as replacements:
        for each, contents in files.items():
            replacements.enter_context(replacing(each)).write_bytes(contents)
