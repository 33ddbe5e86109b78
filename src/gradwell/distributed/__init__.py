"""What scripts ask before they train in one process. Gradwell has no process groups."""

from collections.abc import Callable
from typing import Any, NoReturn


def is_available() -> bool:
    """Whether processes can form a group."""
    return False


is_initialized = is_gloo_available = is_mpi_available = is_nccl_available = is_available


def _needing_a_group(name: str) -> Callable[..., NoReturn]:
    """Scripts import these on every run, and call them only when they are launched in several processes."""

    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(f"distributed.{name} isn't supported: Gradwell trains in one process.")

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


init_process_group = _needing_a_group("init_process_group")
destroy_process_group = _needing_a_group("destroy_process_group")
get_rank = _needing_a_group("get_rank")
get_world_size = _needing_a_group("get_world_size")
all_gather = _needing_a_group("all_gather")
all_reduce = _needing_a_group("all_reduce")
barrier = _needing_a_group("barrier")
broadcast = _needing_a_group("broadcast")
