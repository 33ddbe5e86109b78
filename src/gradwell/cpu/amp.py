"""`gradwell.amp` with the device filled in, under PyTorch's older names."""

from typing import Any

from gradwell import amp
from gradwell.core.dtypes import DType, bfloat16


class autocast(amp.autocast):
    def __init__(self, enabled: bool = True, dtype: DType = bfloat16, cache_enabled: bool = True) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__("cpu", *arguments, **keywords)
