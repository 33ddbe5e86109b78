"""`cache`, in memory or in a file.

A cache keeps the run that it was first read in, and fills from that one alone. So its elements can be made
again in a new process, shuffled and augmented as they were, and a saved place in it is only a count.

A cache file is `_MAGIC` and then records: a length and a CRC-32 (8 and 4 bytes, little-endian), and an
element as `packing` writes it. The first record holds the pipeline's steps, and the last is empty.
"""

from __future__ import annotations

import os
import struct
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from gradwell.data.pipeline.elements import copied
from gradwell.data.pipeline.packing import from_bytes, to_bytes
from gradwell.data.pipeline.runs import Run, Turns
from gradwell.data.pipeline.stage import END, Cursor, Stage, State, require_same_steps
from gradwell.data.pipeline.threads import Stopped, check_stopped
from gradwell.runtime.files import replacing

_MAGIC = b"gradwell dataset cache 1\n"
_HEAD = struct.Struct("<QI")


class Cache(Stage):
    def __init__(self, input: Stage, path: Path | None) -> None:
        self.inputs, self.path = (input,), path
        self.first_run: Turns | None = None  # its seed, and the input's turns
        self.kept: tuple[Turns, list[Any]] | None = None

    def describe(self) -> str:
        return "cache()"

    def count(self) -> int:
        return self.inputs[0].count()

    def begin(self, seed: int) -> Turns:
        self.first_run = self.first_run or [seed, self.inputs[0].begin(seed)]
        return self.first_run

    def resume(self, turns: Turns) -> None:
        self.first_run = turns
        self.inputs[0].resume(turns[1])

    def open(self, run: Run) -> Cursor:
        first_run = run.turns or self.begin(run.seed)
        if self.kept and self.kept[0] == first_run:
            return _MemoryReader(self.kept[1])
        if self.path and self.path.exists():
            return _FileReader(self.path, self.inputs[0])
        input = self.inputs[0].open(Run(first_run[0], first_run[1], (), run.is_in_worker))
        return (
            _FileFiller(input, self.path, self.inputs[0])
            if self.path
            else _MemoryFiller(input, self, first_run)
        )


class _CacheCursor(Cursor):
    position = 0

    def state(self) -> State:
        return {"position": self.position}

    def restore(self, state: State) -> None:
        """What is passed over here fills the cache, which later passes need in any case."""
        if self.skip(state["position"]) < state["position"]:
            raise ValueError(
                f"The state was saved after {state['position']} elements, and the cache has fewer."
            )


class _MemoryReader(_CacheCursor):
    def __init__(self, elements: list[Any]) -> None:
        self.elements = elements

    def skip(self, count: int) -> int:
        check_stopped()
        count = min(count, len(self.elements) - self.position)
        self.position += count
        return count

    def next(self) -> Any:
        return copied(self.elements[self.position - 1]) if self.skip(1) else END


class _Filler(_CacheCursor):
    """Only a whole pass without an exception becomes the cache."""

    def __init__(self, input: Cursor) -> None:
        self.input, self.is_filling = input, True

    def keep(self, element: Any) -> None:
        """The last to be kept is `END`."""
        raise NotImplementedError

    def next(self) -> Any:
        was_filling, self.is_filling = self.is_filling, False
        self.position += 1  # an exception has a position too
        element = self.input.next()
        if was_filling:
            self.keep(element)
        self.is_filling = was_filling and element is not END
        self.position -= element is END
        return element

    def restore(self, state: State) -> None:
        """The exceptions before that place have been seen already."""
        while self.position < state["position"]:
            try:
                if self.next() is END:
                    break
            except Exception:
                if not state.get("has_raised"):
                    raise
        super().restore({"position": state["position"] - self.position})

    def state(self) -> State:
        return {**super().state(), "has_raised": not self.is_filling}


class _MemoryFiller(_Filler):
    def __init__(self, input: Cursor, stage: Cache, first_run: Turns) -> None:
        super().__init__(input)
        self.stage, self.first_run = stage, first_run
        self.elements: list[Any] = []

    def keep(self, element: Any) -> None:
        if element is END:
            self.stage.kept = self.first_run, self.elements
        else:
            self.elements.append(copied(element))


class _FileFiller(_Filler):
    def __init__(self, input: Cursor, path: Path, source: Stage) -> None:
        super().__init__(input)
        self.path, self.source, self.opened = path, source, ExitStack()
        self.file: IO[bytes] | None = None

    def _write(self, data: bytes) -> None:
        assert self.file
        self.file.write(_HEAD.pack(len(data), zlib.crc32(data)) + data)

    def keep(self, element: Any) -> None:
        if self.file is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.file = self.opened.enter_context(self.opened.enter_context(replacing(self.path)).open("wb"))
            self.file.write(_MAGIC)
            self._write(to_bytes(tuple(self.source.steps())))
        self._write(b"" if element is END else to_bytes(element))
        self.file.flush()  # or a forked process could write its copy of the buffer too
        if element is END:
            self.opened.close()

    def close(self) -> None:
        self.opened.__exit__(Stopped, Stopped(), None)  # which deletes an unfinished file
        super().close()


class _FileReader(_CacheCursor):
    def __init__(self, path: Path, source: Stage) -> None:
        self.path, self.source, self.has_ended = path, source, False
        self.file: IO[bytes] | None = None

    def _read(self, file: IO[bytes]) -> bytes:
        if len(head := file.read(_HEAD.size)) == _HEAD.size:
            size, checksum = _HEAD.unpack(head)
            if size <= self.size and zlib.crc32(data := file.read(size)) == checksum and len(data) == size:
                return data
        raise ValueError(f"The cache {self.path} is damaged after {self.position} elements. Delete it.")

    def next(self) -> Any:
        check_stopped()
        if self.has_ended:
            return END
        self.has_ended = True  # if it raises
        if self.file is None:
            self.file = self.path.open("rb")
            self.size = os.fstat(self.file.fileno()).st_size
            if self.file.read(len(_MAGIC)) != _MAGIC:
                raise ValueError(f"{self.path} isn't a dataset's cache. Give `cache` the name of a new file.")
            require_same_steps(list(from_bytes(self._read(self.file))), self.source.steps(), f"{self.path}")
        if not (data := self._read(self.file)):
            return END
        self.has_ended, self.position = False, self.position + 1
        return from_bytes(data)

    def close(self) -> None:
        if self.file:
            self.file.close()
