"""A trained model without its source: saved graphs, native code, ONNX and LiteRT.

`freezing` captures the graph that every format is written from, and `model` runs what is loaded.
"""

from gradwell.deploy.errors import ExportError, ModelFileError
from gradwell.deploy.formats import export, load
from gradwell.deploy.model import Model

__all__ = ["ExportError", "Model", "ModelFileError", "export", "load"]
