"""What scripts import from `onnx`, often for an option that they don't use. Gradwell can't export."""

from typing import Any, NoReturn

__all__ = ["export", "is_in_onnx_export"]


def export(*arguments: Any, **keywords: Any) -> NoReturn:
    raise NotImplementedError("onnx.export: Gradwell can't export models.")


def is_in_onnx_export() -> bool:
    """Whether a model is being exported, which is never."""
    return False
