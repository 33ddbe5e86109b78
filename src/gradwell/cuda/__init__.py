"""What scripts ask of `cuda` before they fall back to the CPU. Gradwell has no GPU back end."""

from gradwell.core.namespaces import attribute_finder as _attribute_finder
from gradwell.cuda.absent import Event as Event
from gradwell.cuda.absent import Stream as Stream
from gradwell.cuda.absent import current_device as current_device
from gradwell.cuda.absent import current_stream as current_stream
from gradwell.cuda.absent import device_count as device_count
from gradwell.cuda.absent import empty_cache as empty_cache
from gradwell.cuda.absent import get_device_capability as get_device_capability
from gradwell.cuda.absent import get_device_name as get_device_name
from gradwell.cuda.absent import get_device_properties as get_device_properties
from gradwell.cuda.absent import get_rng_state_all as get_rng_state_all
from gradwell.cuda.absent import is_available as is_available
from gradwell.cuda.absent import is_bf16_supported as is_bf16_supported
from gradwell.cuda.absent import is_current_stream_capturing as is_current_stream_capturing
from gradwell.cuda.absent import is_initialized as is_initialized
from gradwell.cuda.absent import is_tf32_supported as is_tf32_supported
from gradwell.cuda.absent import manual_seed as manual_seed
from gradwell.cuda.absent import manual_seed_all as manual_seed_all
from gradwell.cuda.absent import max_memory_allocated as max_memory_allocated
from gradwell.cuda.absent import max_memory_reserved as max_memory_reserved
from gradwell.cuda.absent import mem_get_info as mem_get_info
from gradwell.cuda.absent import memory_allocated as memory_allocated
from gradwell.cuda.absent import memory_reserved as memory_reserved
from gradwell.cuda.absent import memory_stats as memory_stats
from gradwell.cuda.absent import reset_peak_memory_stats as reset_peak_memory_stats
from gradwell.cuda.absent import seed as seed
from gradwell.cuda.absent import seed_all as seed_all
from gradwell.cuda.absent import set_device as set_device
from gradwell.cuda.absent import set_rng_state_all as set_rng_state_all
from gradwell.cuda.absent import synchronize as synchronize
from gradwell.runtime.allocator import OutOfMemoryError as OutOfMemoryError

__getattr__ = _attribute_finder(__name__)
