"""The machines that native code is exported for."""

import platform
import sys
from dataclasses import dataclass, replace
from typing import Literal

from gradwell.compiler.target import (
    AVX2,
    CORTEX_M4,
    CORTEX_M7,
    NARROW_AVX512,
    NEON,
    WASM,
    WIDE_X86_64,
    Target,
)

System = Literal["linux", "android", "windows", "macos", "ios", "wasm", "none"]

_LIBRARY_SUFFIXES = {"linux": ".so", "android": ".so", "windows": ".dll", "macos": ".dylib", "wasm": ".wasm"}


@dataclass(frozen=True)
class Machine:
    """`targets` are its vector widths, fastest first. Every processor of the kind runs the last.

    Only x86-64 has several, in the order of `best_width_text`.
    """

    name: str
    system: System
    targets: tuple[Target, ...]

    @property
    def plainest(self) -> Target:
        return self.targets[-1]

    @property
    def pointer_bits(self) -> int:
        return self.plainest.pointer_bits

    @property
    def is_x86(self) -> bool:
        return self.plainest.triple.startswith("x86_64")

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (_LIBRARY_SUFFIXES[self.system], ".o") if self.system in _LIBRARY_SUFFIXES else (".o",)


def _machine(name: str, system: System, triple: str, *widths: Target) -> Machine:
    # Kernels are kept by their target's name, so no two targets share one.
    targets = tuple(replace(each, name=f"{name}/{each.name}", triple=triple) for each in widths)
    return Machine(name, system, targets)


_X86 = NARROW_AVX512, AVX2, WIDE_X86_64

# Windows has the `gnu` triples, whose objects suit Microsoft's linker too, and need no `_fltused`.
MACHINES = {
    machine.name: machine
    for machine in (
        _machine("x86_64-linux", "linux", "x86_64-unknown-linux-gnu", *_X86),
        _machine("aarch64-linux", "linux", "aarch64-unknown-linux-gnu", NEON),
        _machine("x86_64-windows", "windows", "x86_64-w64-windows-gnu", *_X86),
        _machine("aarch64-windows", "windows", "aarch64-w64-windows-gnu", NEON),
        _machine("x86_64-macos", "macos", "x86_64-apple-macosx11.0", *_X86),
        _machine("aarch64-macos", "macos", "arm64-apple-macosx11.0", NEON),
        _machine("x86_64-android", "android", "x86_64-unknown-linux-android21", *_X86),
        _machine("aarch64-android", "android", "aarch64-unknown-linux-android21", NEON),
        _machine("aarch64-ios", "ios", "arm64-apple-ios14.0", NEON),
        _machine("aarch64-ios-simulator", "ios", "arm64-apple-ios14.0-simulator", NEON),
        _machine("wasm32", "wasm", WASM.triple, WASM),
        _machine("cortex-m4", "none", CORTEX_M4.triple, CORTEX_M4),
        _machine("cortex-m7", "none", CORTEX_M7.triple, CORTEX_M7),
    )
}


def machine_for(name: str | None, suffix: str) -> Machine:
    """The machine of that name, or with no name the likeliest one for a file with that suffix."""
    suffix = suffix.lower()
    if name is None:
        name = _likeliest(suffix)
    if name not in MACHINES:
        raise ValueError(f"There is no target {name!r}. The targets are {', '.join(MACHINES)}.")
    if suffix not in MACHINES[name].suffixes:
        suited = [each.name for each in MACHINES.values() if suffix in each.suffixes]
        raise ValueError(
            f"Native code for {name} is a {' or a '.join(MACHINES[name].suffixes)} file. "
            f"A {suffix} file is for {', '.join(suited) or 'no target'}."
        )
    return MACHINES[name]


def _likeliest(suffix: str) -> str:
    """This machine if the suffix suits it, and otherwise the usual processor of the suffix's system."""
    processor = "aarch64" if platform.machine().lower() in ("aarch64", "arm64") else "x86_64"
    here = f"{processor}-{ {'win32': 'windows', 'darwin': 'macos'}.get(sys.platform, 'linux') }"
    usual = {
        ".so": f"{processor}-linux",
        ".dll": "x86_64-windows",
        ".dylib": "aarch64-macos",
        ".wasm": "wasm32",
    }
    return here if suffix in MACHINES[here].suffixes else usual.get(suffix, here)
