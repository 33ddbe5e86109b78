"""Names for type annotations."""

import os
from typing import IO, TypeAlias

from gradwell.core.devices import DeviceLike

Number: TypeAlias = int | float | bool
Device: TypeAlias = DeviceLike | None
FileLike: TypeAlias = str | os.PathLike[str] | IO[bytes]
