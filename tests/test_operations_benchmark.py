"""The benchmark of operations keeps up with the programs that it speaks for."""

import importlib
from pathlib import Path


def test_every_operation_that_a_program_uses_is_timed(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    calls, programs = map(importlib.import_module, ("ordinary_calls", "used_operations"))
    used = programs.used_operations()
    assert {"einsum", "GroupNorm", "rfft"} <= used
    untimed = used - set(map(calls.operation_of, calls.SOURCES))
    assert not untimed, "Add a call of each to benchmarks/ordinary_calls.py."
