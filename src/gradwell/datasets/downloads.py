"""Fetches files. One gets its name only when all of it has come and its checksum is right."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from gradwell.core.extras import needing_extra
from gradwell.runtime.files import replacing

_CHUNK_BYTES = 1 << 16


class DownloadError(RuntimeError):
    """No address gave the whole file. The message has what went wrong at each."""


def data_folder(given: str | os.PathLike[str] | None = None) -> Path:
    default = os.environ.get("GRADWELL_DATA_DIR") or platformdirs.user_cache_path("gradwell") / "data"
    return Path(default if given is None else given).expanduser()


def has_checksum(path: Path, checksum: str) -> bool:
    """`checksum` is an algorithm, a colon, and the digest or its first digits."""
    algorithm, digits = checksum.split(":")
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest().startswith(digits)


class _Bar:
    """What pooch expects of a progress bar, drawn by rich."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.task, self.total = progress, progress.add_task("", total=None), 0

    def update(self, count: int) -> None:
        self.progress.update(self.task, total=self.total or None, advance=count)

    def reset(self) -> None:
        self.progress.reset(self.task)

    def close(self) -> None:
        self.progress.stop()


def _fetch(url: str, path: Path, shows_progress: bool) -> None:
    with needing_extra("data", "Downloading"):
        import pooch

    if shows_progress:
        print(f"Downloading {url}", file=sys.stderr)
    console, columns = Console(stderr=True), (BarColumn(), DownloadColumn(), TimeRemainingColumn())
    is_drawn = shows_progress and console.is_interactive
    with Progress(*columns, console=console, transient=True, disable=not is_drawn) as progress:
        pooch.HTTPDownloader(_Bar(progress), _CHUNK_BYTES)(url, path, None)


def download(urls: Sequence[str], path: Path, checksum: str, shows_progress: bool = True) -> None:
    """Try each address in turn."""
    path.parent.mkdir(parents=True, exist_ok=True)
    failures = []
    for url in urls:
        try:
            with replacing(path) as partial:
                _fetch(url, partial, shows_progress)
                if not has_checksum(partial, checksum):
                    size = partial.stat().st_size
                    raise OSError(f"the {size:,} bytes that came don't have the checksum {checksum}")
            return
        except OSError as error:  # which those of `requests` are too
            failures.append(f"\n  {url}: {error}")
    raise DownloadError(
        f"Can't download {path.name}. Try again, or fetch it some other way and save it as {path}."
        + "".join(failures)
    )
