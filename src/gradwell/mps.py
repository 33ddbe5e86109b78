"""What scripts ask of Apple's GPUs. Gradwell has no back end for them."""

from gradwell.cuda.absent import device_count as device_count
from gradwell.cuda.absent import empty_cache as empty_cache
from gradwell.cuda.absent import is_available as is_available
from gradwell.cuda.absent import manual_seed as manual_seed
from gradwell.cuda.absent import seed as seed
from gradwell.cuda.absent import synchronize as synchronize
