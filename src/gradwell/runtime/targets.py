"""Which of this machine's targets kernels are compiled for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from gradwell.compiler.target import Target, host_targets

_overrides: list[Target] = []


def _runnable(name: str) -> Target:
    if name not in host_targets():
        raise ValueError(f"This machine can't run the target {name!r}: it runs {', '.join(host_targets())}.")
    return host_targets()[name]


def current_target() -> Target:
    """The fastest that the machine runs, unless GRADWELL_TARGET or `use_target` names another."""
    if not _overrides:
        _overrides.append(_runnable(os.environ.get("GRADWELL_TARGET") or next(iter(host_targets()))))
    return _overrides[-1]


@contextmanager
def use_target(name: str) -> Iterator[Target]:
    """For tests: prepare kernels for another target. Launches that are already prepared stay as they are."""
    _overrides.append(_runnable(name))
    try:
        yield _overrides[-1]
    finally:
        _overrides.pop()
