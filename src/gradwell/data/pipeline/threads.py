"""The threads that work ahead of a pipeline's reader, and the queue that keeps their results in order."""

from __future__ import annotations

import builtins
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from gradwell.data.pipeline.packing import pack, unpack
from gradwell.data.pipeline.stage import END, Cursor, State
from gradwell.runtime.native import work_alone

_CHECK_SECONDS = 0.05  # a waiting thread looks this often for a stop, and on Windows for Ctrl-C
_GRACE_SECONDS = 1.0  # a thread whose function takes longer is left to end by itself


class Stopped(BaseException):
    """Unwinds the work of a thread whose results nobody wants any more."""


class _Local(threading.local):
    threads: Threads | None = None


_local = _Local()


def check_stopped() -> None:
    """Sources and waits call this, so that filling a buffer or an endless filter can be cut short."""
    if _local.threads is not None and _local.threads.is_stopped:
        raise Stopped


class Task:
    """A call, and later its result or its exception."""

    __slots__ = ("_call", "_unfinished", "error", "value")

    def __init__(self, *call: Any) -> None:
        self._call: Any = call or None  # a function and its arguments, until it has run
        self.value: Any = None
        self.error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    @classmethod
    def finished(cls, value: Any = None, error: BaseException | None = None) -> Task:
        task = cls()
        task.value, task.error = value, error
        return task

    def run(self) -> None:
        try:
            self.value = self._call[0](*self._call[1:])
        except BaseException as error:
            self.error = error
        self._call = None
        self._unfinished.release()

    def wait(self) -> None:
        while self._call is not None and not self._unfinished.acquire(timeout=_CHECK_SECONDS):
            check_stopped()

    def result(self) -> Any:
        self.wait()
        if self.error is None:
            return self.value
        try:
            raise self.error
        finally:
            self.error = None  # or its traceback would lead back to it


class Threads:
    """Run tasks in order. They are daemons, so a stuck one can't keep a program alive."""

    def __init__(self, count: int) -> None:
        self.count, self.is_stopped = count, False
        self._tasks: queue.SimpleQueue[Task | Callable[[], None]] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Task:
        self._tasks.put(task := Task(function, *arguments))
        if len(self._threads) < self.count:
            self._threads.append(threading.Thread(target=self._serve, name="gradwell-data", daemon=True))
            self._threads[-1].start()
        return task

    def _serve(self) -> None:
        _local.threads = self
        work_alone()
        while isinstance(task := self._tasks.get(), Task):
            if not self.is_stopped:
                task.run()
        task()

    def stop(self, finish: Callable[[], None] = lambda: None) -> None:
        """Drop the tasks that haven't begun. A lone thread calls `finish` itself, after its last one."""
        self.is_stopped = True
        threads, self._threads = [each for each in self._threads if each.ident], []
        for _ in range(self.count):
            self._tasks.put(finish)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            if thread is not threading.current_thread():  # the garbage collector runs anywhere
                thread.join(max(0, deadline - time.monotonic()))
        if not threads:
            finish()


def attempt(function: Callable[[], Any]) -> tuple[Any, Exception | None]:
    """A call's result or its exception, to be raised later.

    A traceback keeps its frames' callers alive, the iterator among them. A generator's frame ends that chain.
    """

    def outcome() -> Iterator[tuple[Any, Exception | None]]:
        try:
            yield function(), None
        except Exception as error:
            yield None, error

    (pair,) = outcome()
    return pair


def saved_error(error: BaseException) -> list[str]:
    return [type(error).__name__, str(error)]


def restored_error(name: str, text: str) -> Exception:
    """A built-in exception keeps its class. Looking for any other could run code."""
    cls = getattr(builtins, name, None)
    error: Exception = RuntimeError(f"{name}: {text}")
    if isinstance(cls, type) and issubclass(cls, Exception):
        with suppress(TypeError):  # a few need more than a text
            error = cls(text)
    error.add_note("This was raised while the pipeline read ahead, before its state was saved.")
    return error


class AheadCursor(Cursor):
    """A cursor with results that are made or being made. Its state holds them, so none is made twice."""

    def __init__(self, input: Cursor, thread_count: int) -> None:
        self.input, self.threads = input, Threads(thread_count)
        self.ahead: deque[Task] = deque()

    def skip(self, count: int) -> int:
        done = 0
        while done < count and self.ahead:
            if self.ahead.popleft().result() is END:
                return done
            done += 1
        return done if done == count else done + self.skip_unread(count - done)

    def skip_unread(self, count: int) -> int:
        return self.input.skip(count)

    def state(self) -> State:
        for task in self.ahead:
            task.wait()
        tasks = [task for task in self.ahead if task.value is not END]
        errors = {
            place: saved_error(task.error) for place, task in enumerate(tasks) if task.error is not None
        }
        ahead = {"ahead": pack(task.value for task in tasks), "errors": errors} if tasks else {}
        return {**super().state(), **ahead}

    def restore(self, state: State) -> None:
        super().restore(state)
        for place, value in enumerate(unpack(state["ahead"]) if "ahead" in state else ()):
            error = state["errors"].get(place)
            self.ahead.append(Task.finished(value, error and restored_error(*error)))
