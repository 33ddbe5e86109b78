"""The wrapper that PyTorch programs put around a model in case there are several GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from gradwell.core.devices import DeviceLike
from gradwell.nn.modules.module import Module

Wrapped = TypeVar("Wrapped", bound=Module)


class DataParallel(Module, Generic[Wrapped]):
    """Calls `module` on the whole batch. Its state dict's keys start with "module.".

    As in PyTorch on a machine with no GPU, there are no devices to split between, whatever `device_ids` is.
    """

    def __init__(
        self,
        module: Wrapped,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module, self.dim = module, dim
        self.device_ids: list[DeviceLike] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
