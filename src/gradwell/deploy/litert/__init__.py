"""Export to LiteRT. `deploy/portable` does the lowering.

`operators` and `layers` say what LiteRT has, `fusing` merges what its kernels can do in one, and `files`
writes the flatbuffer.
"""

from pathlib import Path

from gradwell.deploy.errors import ExportError
from gradwell.deploy.freezing import Frozen
from gradwell.deploy.litert.files import serialize
from gradwell.deploy.litert.fusing import fuse
from gradwell.deploy.litert.operators import FORMAT
from gradwell.deploy.portable.lowering import lower, translate
from gradwell.runtime.files import replacing

__all__ = ["write"]


def write(frozen: Frozen, path: Path) -> None:
    _require_only_batch_varies(frozen)
    builder = lower(frozen, FORMAT)
    fuse(builder)
    contents = serialize(translate(builder), builder, frozen)
    with replacing(path) as temporary:
        temporary.write_bytes(contents)


def _require_only_batch_varies(frozen: Frozen) -> None:
    """The batch is the size of that name, or else each input's first."""
    batches = (
        {"batch"} if "batch" in frozen.sizes else {size for spec in frozen.inputs for size in spec.shape[:1]}
    )
    if others := [name for name in frozen.sizes if name not in batches]:
        raise ExportError(
            f"In LiteRT only the batch can vary, so {' and '.join(map(repr, others))} must be fixed at "
            "export. Put a number in the TensorSpec or in `--size`, or export as ONNX."
        )
