"""Loads object code into this process, through one shared MCJIT engine."""

import ctypes
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType

import llvmlite.binding as llvm

from gradwell.compiler.backend import elf
from gradwell.compiler.backend.machine_code import llvm_lock, new_target_machine
from gradwell.compiler.target import host_targets


@cache
def _engine() -> llvm.ExecutionEngine:
    machine = new_target_machine(next(iter(host_targets().values())))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    # Workers are still inside its code while the interpreter shuts down, so it is never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def load(code: bytes, imports: Mapping[str, int] = MappingProxyType({})) -> None:
    """Load an object that needs no outside symbol but `imports`, which maps names to addresses."""
    if elf.is_elf(code):
        # LLVM would end the process on a missing symbol, or silently take one from libc.
        if missing := elf.undefined_symbols(code) - imports.keys():
            raise RuntimeError(
                f"Compiled code needs symbols that Gradwell lacks: {', '.join(sorted(missing))}."
            )
        code = elf.with_constants_executable(code)
    with llvm_lock:
        engine = _engine()
        for name, address in imports.items():
            llvm.add_symbol(name, address)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()


def address_of(symbol: str) -> int:
    """Where a loaded function is, or 0 if there is none of that name."""
    with llvm_lock:
        return _engine().get_function_address(symbol)
