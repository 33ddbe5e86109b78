"""What scripts ask of whichever accelerator there is. Gradwell runs on the CPU alone."""

from gradwell.core.devices import Device
from gradwell.cuda import absent as _absent
from gradwell.cuda.absent import current_stream as current_stream
from gradwell.cuda.absent import device_count as device_count
from gradwell.cuda.absent import empty_cache as empty_cache
from gradwell.cuda.absent import is_available as is_available
from gradwell.cuda.absent import max_memory_allocated as max_memory_allocated
from gradwell.cuda.absent import max_memory_reserved as max_memory_reserved
from gradwell.cuda.absent import memory_allocated as memory_allocated
from gradwell.cuda.absent import memory_reserved as memory_reserved
from gradwell.cuda.absent import memory_stats as memory_stats
from gradwell.cuda.absent import reset_peak_memory_stats as reset_peak_memory_stats
from gradwell.cuda.absent import synchronize as synchronize

current_device_index = _absent.current_device
set_device_index = _absent.set_device


def current_accelerator(check_available: bool = False) -> Device | None:
    """The kind of accelerator that there is, or None."""
    return None
