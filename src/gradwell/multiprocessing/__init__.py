"""All of Python's `multiprocessing`, and `spawn` to run a function in several processes.

A tensor reaches another process as a copy, unless `share_memory_()` has been called on it.
"""

import multiprocessing as _standard
from multiprocessing import *  # noqa: F403

from gradwell.core.namespaces import attribute_finder
from gradwell.multiprocessing.spawn import (
    ProcessContext,
    ProcessException,
    ProcessExitedException,
    ProcessRaisedException,
    spawn,
    start_processes,
)

__all__ = [
    "ProcessContext", "ProcessException", "ProcessExitedException", "ProcessRaisedException",
    "get_all_sharing_strategies", "get_sharing_strategy", "set_sharing_strategy", "spawn", "start_processes",
]  # fmt: skip
__all__ += _standard.__all__

__getattr__ = attribute_finder(__name__)

_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """The names that `set_sharing_strategy` takes."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """What `set_sharing_strategy` was last given."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Both names select one implementation, in which a loader's batches hold no file open."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"The sharing strategy is file_descriptor or file_system, not {new_strategy!r}.")
    _strategy = new_strategy
