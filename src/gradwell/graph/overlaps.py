"""Whether the tensors of a call overlap as they did when it was captured."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

Pairs = frozenset[tuple[int, int]]


class OverlapCheck:
    """Only a pair with a written tensor in it matters. Those come first in the numbering."""

    def __init__(self, written_bytes: Sequence[int], read_bytes: Sequence[int], expected: Pairs) -> None:
        self._sizes, self._read_bytes, self._expected = [*written_bytes, *read_bytes], read_bytes, expected
        self._known: tuple[tuple[int, ...], list[int]] = (
            (),
            [],
        )  # written addresses that are apart, and their edges

    def holds(self, written: tuple[int, ...], read: tuple[int, ...]) -> bool:
        known, edges = self._known
        if written == known:  # the usual case: weights and their state stay where they are
            for address, size in zip(read, self._read_bytes):
                at = bisect_right(edges, address)
                if at & 1 or bisect_left(edges, address + size, at) != at:
                    break
            else:
                return True
        spans = sorted(
            (start, start + size, at)
            for at, (start, size) in enumerate(zip(written + read, self._sizes))
            if size and start
        )
        found: set[tuple[int, int]] = set()
        open_spans: list[tuple[int, int]] = []
        for start, end, at in spans:
            open_spans = [each for each in open_spans if each[0] > start]
            found.update(
                (min(at, other), max(at, other)) for _, other in open_spans if min(at, other) < len(written)
            )
            open_spans.append((end, at))
        if not found and not self._expected:
            self._known = (
                written,
                [edge for start, end, at in spans if at < len(written) for edge in (start, end)],
            )
        return found == self._expected
