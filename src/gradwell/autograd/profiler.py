"""PyTorch's older profiler, on `gw.profiler`."""

from __future__ import annotations

from typing import Any

from gradwell import profiler
from gradwell.debug.profiling import record_function

__all__ = ["profile", "record_function"]


class profile(profiler.profile):
    """`gw.profiler.profile`, which records nothing unless it is `enabled`."""

    def __init__(self, enabled: bool = True, *, use_cpu: bool = True, **options: Any) -> None:
        if not use_cpu:
            raise NotImplementedError("profile: `use_cpu=False` isn't supported.")
        super().__init__(**options)
        self.enabled = enabled

    def __enter__(self) -> Any:
        return super().__enter__() if self.enabled else None

    def table(self, *args: Any, **kwargs: Any) -> str:
        """That of `key_averages()`."""
        return self.key_averages().table(*args, **kwargs)
