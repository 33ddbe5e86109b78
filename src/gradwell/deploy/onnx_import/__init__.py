"""ONNX files as models that run by ordinary operations.

At load, `files` parses and checks the file, `building` turns it into the `nodes` of a graph, and `patterns`
finds the layers that it spells out. At each capture or eager call, `interpreter` runs the nodes on `values`:
`folding` works out those that are about shapes, and `operators` has the rest, one family a file.
"""

from gradwell.core.extras import needing_extra

with needing_extra("onnx", "Loading an ONNX model"):
    from gradwell.deploy.onnx_import.model import read

__all__ = ["read"]
