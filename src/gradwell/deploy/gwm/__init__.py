"""`.gwm`, the saved graph. docs/saved-graphs.md has the format.

Library kernels don't check their buffers, so nothing from a file reaches one unchecked. Reading order:

    graph.py                            what a document holds
    parsing.py, fields.py, numbers.py   from JSON to that, with every type and every reference checked
    operations.py                       the primitives that a file can name, and their parameters
    checking.py, requirements.py        for given sizes: each view's bounds, and all that a kernel trusts
    replay.py, model.py                 running the nodes as ordinary operations, which `Model` captures
    gaps.py                             refusing the gradients that a file couldn't hold
    kernel_reading.py                   users' kernels, whose bounds checks are always made anew
    writing.py, kernel_writing.py       the way back
"""

from __future__ import annotations

from gradwell.deploy.errors import ModelFileError
from gradwell.deploy.freezing import Frozen
from gradwell.deploy.gwm.fields import MISTAKES, explain
from gradwell.deploy.gwm.model import SavedModel
from gradwell.deploy.gwm.writing import describe
from gradwell.serialization import container, files
from gradwell.serialization.errors import CheckpointError

FORMAT = container.Format("gradwell.graph", 1)

_OTHER_FORMATS = {
    b"PK\x03\x04": "it is a zip archive, as TorchScript files and PyTorch's checkpoints are. Gradwell can't "
    "run TorchScript: save the model again under `gradwell run`, or export it to ONNX and load that.",
    **dict.fromkeys(
        (bytes([8, version, field]) for version in range(3, 32) for field in b"\x12\x3a"),  # as protobuf
        "it looks like an ONNX model. Give it the suffix .onnx, and load it with `gw.deploy.load`.",
    ),
    b"\x1f\x8b": "it is compressed with gzip. Unpack it first.",
    b"version h": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    b"<": "it looks like a web page, as a failed download leaves. Download it again.",
}


def write(frozen: Frozen, file: files.File) -> None:
    """A path gets the whole file or none."""
    files.write(file, container.pack(*describe(frozen), FORMAT))


def read(file: files.File, as_original: bool = False) -> SavedModel:
    def refusal(cause: str) -> ModelFileError:
        return ModelFileError(f"Can't load {files.name_of(file)}: {cause}")

    with files.reading(file) as stream:
        start = stream.read(container.START_BYTES)
        if start and (start[-1:] != b"{" or container.is_other_format(start)):
            causes = (cause for magic, cause in _OTHER_FORMATS.items() if start.startswith(magic))
            if start[4:8] == b"TFL3":
                raise refusal("it is a LiteRT model, which Gradwell writes and doesn't read.")
            raise refusal(next(causes, "it isn't a saved graph, or its start is cut or damaged."))
        try:
            document, arrays = container.unpack(stream, start, format=FORMAT)
        except CheckpointError as error:
            raise refusal(str(error)) from None
    if document is None:
        raise refusal("it holds weights and no graph. Read it with `gw.load`.")
    for key in ("format", "version", "checksum"):
        document.pop(key, None)
    try:
        return SavedModel(document, arrays, as_original)
    except MISTAKES as error:
        raise refusal(f"its graph isn't valid: {explain(error)}") from None
