"""One file of events."""

from __future__ import annotations

import atexit
import os
import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer import event_file_writer as event_file_writer


class FileWriter:
    """Appends events to a new file in a folder, from a thread of its own. It is closed when Python exits."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        # Weights & Biases syncs by replacing this class, so it has to be looked up now and not on import.
        self.event_writer = event_file_writer.EventFileWriter(
            os.fspath(log_dir), max_queue, flush_secs, filename_suffix
        )
        self._process = os.getpid()
        atexit.register(self.close)

    def get_logdir(self) -> str:
        return self.event_writer.get_logdir()

    def add_event(self, event: Event, step: Any = None, walltime: float | None = None) -> None:
        self._require_own_process()
        event.wall_time = time.time() if walltime is None else walltime
        event.step = event.step if step is None else int(step)
        self.event_writer.add_event(event)

    def add_summary(self, summary: Any, global_step: Any = None, walltime: float | None = None) -> None:
        self.add_event(Event(summary=summary), global_step, walltime)

    def flush(self) -> None:
        self._require_own_process()
        self.event_writer.flush()

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._process == os.getpid():
            self.event_writer.close()

    def _require_own_process(self) -> None:
        """A fork has no writing thread, so it would lose a few events and then wait for ever."""
        if self._process != os.getpid():
            raise RuntimeError("This writer was opened in another process. Open one in each process.")
