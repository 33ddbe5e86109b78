"""The wrapper that PyTorch programs put around a model when they are launched in several processes."""

from typing import Any

from gradwell.nn.modules.module import Module


class DistributedDataParallel(Module):
    """Programs can import it and test for it with `isinstance`. Making one raises."""

    def __init__(self, module: Module, *arguments: Any, **keywords: Any) -> None:
        raise NotImplementedError("DistributedDataParallel isn't supported: Gradwell trains in one process.")
