"""The answers of an accelerator that isn't there, for `cuda`, `mps`, `xpu` and `accelerator`.

Questions get false or zero, housekeeping has nothing to do, and whatever needs the device raises.
"""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from gradwell.core.devices import DeviceLike
from gradwell.core.tensor import Tensor


def device_count() -> int:
    """How many such devices Gradwell can use."""
    return 0


def is_available() -> bool:
    """Whether tensors can be put on such a device."""
    return device_count() > 0


is_initialized = is_current_stream_capturing = is_tf32_supported = is_available


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether such a device computes in bfloat16."""
    return is_available()


def manual_seed_all(seed: int) -> None:
    """Seed every device's generator. Without a device there is nothing to do, as in PyTorch."""


def seed_all() -> None:
    """Give every device's generator a seed that the operating system chooses."""


manual_seed, seed = manual_seed_all, seed_all


def get_rng_state_all() -> list[Tensor]:
    """The state of each device's generator."""
    return []


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore the generators of the devices that there are, so that a GPU's checkpoint resumes on a CPU."""


def empty_cache() -> None:
    """Give the devices' free memory back. Without a device there is nothing to do, as in PyTorch."""


def memory_allocated(device: DeviceLike | None = None) -> int:
    """Bytes on the device."""
    return 0


max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated


def memory_stats(device: DeviceLike | None = None) -> dict[str, int]:
    """The counters of the device's allocator."""
    return {}


def _needing_a_device(name: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise RuntimeError(f"{name} needs an accelerator, and there is none. Check `is_available()` first.")

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


Event = _needing_a_device("Event")
Stream = _needing_a_device("Stream")
current_device = _needing_a_device("current_device")
current_stream = _needing_a_device("current_stream")
get_device_capability = _needing_a_device("get_device_capability")
get_device_name = _needing_a_device("get_device_name")
get_device_properties = _needing_a_device("get_device_properties")
mem_get_info = _needing_a_device("mem_get_info")
reset_peak_memory_stats = _needing_a_device("reset_peak_memory_stats")
set_device = _needing_a_device("set_device")
synchronize = _needing_a_device("synchronize")
