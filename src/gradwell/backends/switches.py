"""What the modules of `backends` are made of."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def absent() -> bool:
    """False: Gradwell uses no such library."""
    return False


@contextmanager
def switched(module: str, **flags: Any) -> Iterator[None]:
    """A module's variables have these values for a while."""
    variables = vars(sys.modules[module])
    before = {name: variables[name] for name in flags}
    variables.update(flags)
    try:
        yield
    finally:
        variables.update(before)


def switch() -> tuple[Callable[[bool], None], Callable[[], bool]]:
    """The setter and the getter of a flag that is on at first."""
    value = True

    def write(enabled: bool) -> None:
        nonlocal value
        value = enabled

    return write, lambda: value
