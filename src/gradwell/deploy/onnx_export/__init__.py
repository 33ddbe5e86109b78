"""Export to ONNX. `deploy/portable` does the lowering.

`operators` and `layers` say what ONNX has, `files` writes it, and `examples` serves `gw.onnx.export`.
"""

from pathlib import Path

from gradwell.deploy.freezing import Frozen
from gradwell.deploy.onnx_export.files import Program

__all__ = ["Program", "write"]


def write(frozen: Frozen, path: Path) -> None:
    Program(frozen).save(path)
