"""Links an export's modules and data into one file, with the linkers in the `ziglang` package and no libc."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gradwell.compiler.backend.machine_code import Source
from gradwell.compiler.target import Target
from gradwell.core.extras import needing_extra
from gradwell.deploy.errors import ExportError
from gradwell.deploy.native.machines import Machine
from gradwell.deploy.native.objects import separate_objects, single_object
from gradwell.deploy.native.routines import routines_for

MOST_DATA_BYTES = 2000 << 20  # code reaches its data by 32-bit offsets
_WASM_STACK_BYTES = 1 << 20
# Arithmetic that a Cortex-M lacks. Every compiler for it links these; `__aeabi_mem...` would need libc.
_ARM_ARITHMETIC = re.compile(r"__aeabi_(?!mem)\w+")


def link(
    modules: Sequence[tuple[str | Source, Target]],
    data: Mapping[str, Any],
    exported: Sequence[str],
    machine: Machine,
    suffix: str,
    stem: str = "model",
) -> bytes:
    """The contents of the file `stem + suffix`, whose name a shared library records.

    `data` has contiguous bytes-like objects, which become read-only arrays aligned to 64 bytes. Modules see
    these and each other's symbols, and the file's users see only `exported`.
    """
    with needing_extra("native", "Exporting native code"):
        import ziglang  # type: ignore[import-untyped]  # noqa: F401

    views = {symbol: memoryview(contents) for symbol, contents in data.items()}
    arrays = {symbol: view.cast("B") if view.nbytes else memoryview(b"") for symbol, view in views.items()}
    if (size := sum(map(len, arrays.values()))) > MOST_DATA_BYTES:
        raise ExportError(
            f"Native code holds at most {MOST_DATA_BYTES >> 20:,} MiB of weights, and this model has "
            f"{size >> 20:,}. A .gwm file has no such limit."
        )
    sources = [(Source(text) if isinstance(text, str) else text, target) for text, target in modules]
    if routines := routines_for(machine):
        sources.append((Source(routines, thorough=False), machine.plainest))
    if suffix.lower() != ".o":
        objects = separate_objects(sources, arrays, exported, machine.plainest)
        return _library(objects, exported, machine, stem + suffix)
    code = single_object(sources, arrays, exported, machine.plainest)
    _library([code], exported, machine, "trial")  # finds any symbol that is undefined
    return code


def import_library(exported: Sequence[str], machine: Machine, dll_name: str) -> bytes:
    """The `.lib` that Microsoft's linker needs to call a `.dll`."""
    with tempfile.TemporaryDirectory(prefix="gradwell-") as name:
        folder = Path(name)
        (folder / "in.def").write_text("\n".join(["EXPORTS", *exported]))
        processor = "i386:x86-64" if machine.is_x86 else "arm64"
        _zig(["dlltool", "-m", processor, "-D", dll_name, "-d", "in.def", "-l", "out.lib"], folder, machine)
        return (folder / "out.lib").read_bytes()


def _library(objects: Sequence[bytes], exported: Sequence[str], machine: Machine, file_name: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="gradwell-") as name:
        folder = Path(name)
        inputs = [f"{index}.o" for index in range(len(objects))]
        for each, code in zip(inputs, objects):
            (folder / each).write_bytes(code)
        _zig([*_linker(machine, exported, file_name), *inputs], folder, machine)
        return (folder / "out").read_bytes()


def _linker(machine: Machine, exported: Sequence[str], file_name: str) -> list[str]:
    """The command that writes `out`, less its inputs. The same inputs give the same bytes."""
    match machine.system:
        case "linux" | "android":
            # The largest pages that each system has. Android has required 16 kB since its version 15.
            page = 16384 if machine.system == "android" else 4096 if machine.is_x86 else 65536
            return [
                *("ld.lld", "-shared", "--no-undefined", "-Bsymbolic", "--gc-sections", "--strip-all"),
                *("-z", f"max-page-size={page}", "-z", "noexecstack", f"--soname={file_name}", "-o", "out"),
            ]
        case "windows":
            return [
                *("lld-link", "/dll", "/noentry", "/nodefaultlib", "/noimplib", "/Brepro", "/out:out"),
                *(f"/export:{name}" for name in exported),
            ]
        case "macos" | "ios":
            system = f"{machine.name}.11.0" if machine.system == "macos" else machine.name
            return [
                *(
                    "build-lib",
                    "-dynamic",
                    "-target",
                    system,
                    "-OReleaseSmall",
                    "-fno-compiler-rt",
                    "-fstrip",
                ),
                *("-dead_strip", "-headerpad_max_install_names", "-install_name", f"@rpath/{file_name}"),
                *("--cache-dir", "cache", "--global-cache-dir", "cache", "--name", "out", "-femit-bin=out"),
            ]
        case "wasm":
            # With the stack first, an overflow traps instead of running into the weights.
            return [
                *("wasm-ld", "--no-entry", "--strip-all", "--fatal-warnings", "-o", "out"),
                *("--stack-first", "-z", f"stack-size={_WASM_STACK_BYTES}"),
                *(f"--export={name}" for name in (*exported, "__heap_base")),
            ]
        case "none":
            return ["ld.lld", "--warn-unresolved-symbols", "--entry", exported[0], "-o", "out"]


def _zig(arguments: Sequence[str], folder: Path, machine: Machine) -> None:
    command = [sys.executable, "-m", "ziglang", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    undefined = set(re.findall(r"undefined (?:hidden )?symbol: (\S+)", done.stderr))
    if missing := sorted(name for name in undefined if not _ARM_ARITHMETIC.fullmatch(name)):
        raise ExportError(f"The code for {machine.name} would need {', '.join(missing)} from outside it.")
    if done.returncode:
        raise ExportError(f"The linker for {machine.name} failed: {done.stderr.strip()}")
