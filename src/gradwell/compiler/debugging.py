"""Interpreted mode, as far as the compiler knows of it: there a kernel may stop in the debugger."""

import os
import sys
from typing import Any

from gradwell.compiler.errors import Unsupported


class Kernels:
    exist = False  # until a user has made one, nothing need pay for reading the environment


def is_interpreting() -> bool:
    return os.environ.get("GRADWELL_INTERPRET", "") not in ("", "0")


def is_debugger(function: Any) -> bool:
    return function is breakpoint or function is getattr(sys.modules.get("pdb"), "set_trace", breakpoint)


def allow_debugger(*_: Any, **__: Any) -> None:
    if not is_interpreting():
        raise Unsupported(
            "a compiled kernel can't stop in the debugger.", "Set GRADWELL_INTERPRET=1 to run it as Python."
        )
