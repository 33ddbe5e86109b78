"""`gradwell.amp` with the device filled in, under PyTorch's older names."""

from functools import partial
from typing import Any

from gradwell import amp
from gradwell.core.dtypes import DType, float16

custom_fwd = partial(amp.custom_fwd, device_type="cuda")
custom_bwd = partial(amp.custom_bwd, device_type="cuda")


class autocast(amp.autocast):
    def __init__(self, enabled: bool = True, dtype: DType = float16, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__("cuda", *arguments, **keywords)
