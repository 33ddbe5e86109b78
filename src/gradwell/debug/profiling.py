"""`profile`: time and memory by operation, module and line, as tables and as a Chrome trace."""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

from gradwell.debug.captured import require_no_capture
from gradwell.debug.recording import Recorder, Span
from gradwell.debug.tables import as_bytes, as_time, table

_VIEWS = ("operation", "module", "line")
_COMPUTING = ("operation", "kernel", "gradient", "function")
_open: list[Recorder] = []


@dataclass
class Row:
    """Times are in seconds. `allocated` adds up the bytes of new tensors, however soon they were freed."""

    name: str
    calls: int = 0
    forward: float = 0.0
    backward: float = 0.0
    allocated: int = 0

    @property
    def time(self) -> float:
        return self.forward + self.backward


def _charged_to(span: Span, by: str) -> list[tuple[str, bool]]:
    """The rows that get a span's own time and memory, and whether it counts as a call of each."""
    if by == "module":
        path = span.origin.module
        names = [".".join(path[:length]) for length in range(1, len(path) + 1)]
        return [
            (name, span.kind == "module" and name == span.name and not span.is_backward) for name in names
        ]
    if span.kind not in _COMPUTING:
        return []
    whole = (
        span.parent if span.kind == "operation" and span.parent and span.parent.kind == "gradient" else span
    )
    return [(whole.name if by == "operation" else str(span.origin.place or "(no line)"), whole is span)]


class Profile:
    """What ran on this thread between `start` and `stop`, or inside `with`."""

    def __init__(self) -> None:
        self._recorder: Recorder | None = None

    def start(self) -> None:
        """Starting again forgets what was recorded before."""
        require_no_capture("profile")
        self.stop()
        self._recorder = Recorder()
        _open.append(self._recorder)

    def stop(self) -> None:
        if self._recorder in _open:
            _open.remove(self._recorder)
            self._recorder.close()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def recording(self) -> Recorder:
        """For the package's own use."""
        if self._recorder is None or self._recorder in _open:
            raise RuntimeError("A profile has results only once it has run. Ask after its `with` block.")
        return self._recorder

    @property
    def peak_memory(self) -> int:
        """The most bytes that were held at once by tensors made while it ran."""
        return max((held for _, held in self.recording.memory), default=0)

    def rows(self, by: str = "operation") -> list[Row]:
        """By "operation" or "line", slowest first. By "module", each comes before those that it includes."""
        if by not in _VIEWS:
            raise ValueError(f"`by` must be one of {_VIEWS}, and it is {by!r}.")
        rows: dict[str, Row] = {}
        for span in self.recording.spans:
            for name, is_call in _charged_to(span, by):
                row = rows.get(name) or rows.setdefault(name, Row(name))
                row.calls += is_call
                row.allocated += span.own_bytes
                row.backward += span.own_time / 1e9 * span.is_backward
                row.forward += span.own_time / 1e9 * (not span.is_backward)
        if by != "module":
            return sorted(rows.values(), key=lambda row: -row.time)
        first_seen = {name: at for at, name in enumerate(rows)}

        def place_in_tree(row: Row) -> list[int]:
            parts = row.name.split(".")
            return [first_seen[".".join(parts[: at + 1])] for at in range(len(parts))]

        return sorted(rows.values(), key=place_in_tree)

    def table(self, by: str | None = None, row_limit: int | None = 20) -> str:
        """The tables by operation and by module, or the one that `by` names, each with its slowest rows."""
        elapsed = self.recording.stop - self.recording.start
        parts = [self._table_by(each, row_limit, elapsed) for each in ([by] if by else _VIEWS[:2])]
        outside = elapsed - sum(span.own_time for span in self.recording.spans if span.kind in _COMPUTING)
        totals = (
            f"{as_time(elapsed)} in all, {as_time(outside)} of it outside operations; "
            f"new tensors held {as_bytes(self.peak_memory)} at the most"
        )
        return "\n\n".join([*filter(None, parts), totals])

    def _table_by(self, by: str, row_limit: int | None, elapsed: int) -> str:
        rows = self.rows(by)
        shown = {row.name for row in sorted(rows, key=lambda row: -row.time)[:row_limit]}
        cells = [
            (
                row.name,
                str(row.calls or ""),
                *(as_time(1e9 * each) if each else "" for each in (row.forward, row.backward)),
                f"{1e9 * row.time / elapsed:.1%}",
                as_bytes(row.allocated),
            )
            for row in rows
            if row.name in shown
        ]
        headers = by.title(), "Calls", "Forward", "Backward", "Share", "Allocated"
        rest = f"\nand {len(rows) - len(shown)} more" * (len(rows) > len(shown))
        return table(headers, cells) + rest if rows else ""

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the spans and the memory in use, for Perfetto or chrome://tracing. A `.gz` is compressed."""
        recording = self.recording

        def event(name: str, phase: str, time: int, **fields: Any) -> dict[str, Any]:
            microseconds = (time - recording.start) / 1e3
            return {"name": name, "ph": phase, "ts": microseconds, "pid": os.getpid(), "tid": 0, **fields}

        events = [
            event(span.name, "X", span.start, cat=span.kind, dur=span.time / 1e3, args=_details(span))
            for span in recording.spans
        ]
        events += [event("New tensors", "C", time, args={"bytes": held}) for time, held in recording.memory]
        data = json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode()
        with open(path, "wb") as file:
            file.write(gzip.compress(data) if os.fspath(path).endswith(".gz") else data)


def _details(span: Span) -> dict[str, Any]:
    place, module = span.origin
    details = {
        "line": str(place or ""),
        "module": ".".join(module),
        "shapes": span.shapes,
        "bytes": span.bytes,
    }
    return {name: value for name, value in details.items() if value}


def profile() -> Profile:
    """Measure what runs inside `with`. A captured function runs its graph, and each kernel of it is timed.

    >>> with gw.debug.profile() as measured:
    ...     _ = gw.ones(256).exp()
    >>> sorted((row.name, row.allocated) for row in measured.rows())
    [('exp', 1024), ('full', 1024)]
    """
    return Profile()


@contextmanager
def record_function(name: str, args: str | None = None) -> Iterator[None]:
    """Name a stretch of code, or a function, in the traces of the profiles that are running."""
    with ExitStack() as stack:
        for recorder in [each for each in _open if each.observer.is_looking()]:
            stack.callback(recorder.end, recorder.begin(f"{name}({args})" if args else name, "label"))
        yield
