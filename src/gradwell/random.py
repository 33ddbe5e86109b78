"""The default generator of random numbers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from gradwell.core.devices import DeviceLike
from gradwell.ops.checks import unsupported
from gradwell.ops.generators import (
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

__all__ = [
    "default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"
]  # fmt: skip


@contextmanager
def fork_rng(
    devices: Iterable[DeviceLike] | None = None, enabled: bool = True, *, device_type: str | None = None
) -> Iterator[None]:
    """After the block, the default generator is where it was before. There are no `devices` to list."""
    if not enabled:
        yield
        return
    unsupported("fork_rng", devices=list(devices or ()) or None)
    before = get_rng_state()
    try:
        yield
    finally:
        set_rng_state(before)
