"""ONNX's operators as Gradwell's operations, one family a file. `registry.py` says how to write one."""

from gradwell.deploy.onnx_import.operators import (  # noqa: F401
    control_flow,
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    layers,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signals,
)
from gradwell.deploy.onnx_import.registry import OPERATORS

__all__ = ["OPERATORS"]
