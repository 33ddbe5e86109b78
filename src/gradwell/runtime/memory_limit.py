"""How much scratch kernels may hold at once. The system would grant more, and then end the process."""

import os
from contextlib import suppress
from pathlib import Path


def scratch_limit() -> int:
    """Half of the machine's memory or of the container's, in bytes. Windows refuses what it can't back."""
    limits = [1 << 62]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # where there is no limit, it reads "max"
            limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    return min(limits) // 2
