"""Replaces a file in one step."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` only if the block succeeds."""
    path = Path(os.path.realpath(path))
    temporary = path.with_name(f".gradwell-{secrets.token_hex(8)}.tmp")
    try:
        yield temporary
        with suppress(FileNotFoundError):
            shutil.copymode(path, temporary)
        os.replace(temporary, path)
    except OSError as error:
        if error.filename == str(temporary):  # which the caller never named
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)
