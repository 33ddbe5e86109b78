"""Finds races in an interpreted kernel, from each parallel loop's log of the first accesses to an element."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

READS, STORES, ADDS = "reads", "writes", "adds to"
_CONFLICTS = {READS: (STORES, ADDS), STORES: (STORES, READS, ADDS), ADDS: (STORES, READS)}


@dataclass
class LoopLog:
    """Iterations run in order, so if any other made some kind of access, the first to make it was another."""

    iteration: Any = None
    _first: dict[tuple[int, str], tuple[Any, str, int]] = field(default_factory=dict)  # with file and line

    def note(self, address: int, action: str, frame: FrameType, name: str, index: tuple[int, ...]) -> None:
        here = self.iteration, frame.f_code.co_filename, frame.f_lineno
        for other in _CONFLICTS[action]:
            iteration, file, line = self._first.get((address, other), here)
            if iteration != self.iteration:
                element = f"{name}[{', '.join(map(str, index)) or '()'}]"
                raise RuntimeError(
                    f"a race: iteration {self.iteration} {action} `{element}`, which iteration {iteration} "
                    f"{other} at {os.path.basename(file)}:{line}.",
                    "Write into another tensor, accumulate with `+=` alone, or use a `range` loop.",
                )
        self._first.setdefault((address, action), here)
