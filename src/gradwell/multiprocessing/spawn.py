"""Runs one function in several processes, and stops them all when one fails."""

from __future__ import annotations

import multiprocessing
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from gradwell.ops.checks import unsupported

__all__ = [
    "ProcessContext", "ProcessException", "ProcessExitedException", "ProcessRaisedException", "spawn",
    "start_processes",
]  # fmt: skip

_TERMINATION_SECONDS = 5.0  # between asking a process to end and killing it


class ProcessException(Exception):
    """One of the processes failed. `error_index` says which."""

    def __init__(self, msg: str, error_index: int, pid: int | None, *details: Any) -> None:
        super().__init__(msg, error_index, pid, *details)
        self.msg, self.error_index, self.pid = msg, error_index, pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(ProcessException):
    """The function raised. The message has its traceback."""


class ProcessExitedException(ProcessException):
    """The process exited with an error code, or was killed."""

    def __init__(
        self,
        msg: str,
        error_index: int,
        error_pid: int | None,
        exit_code: int,
        signal_name: str | None = None,
    ) -> None:
        super().__init__(msg, error_index, error_pid, exit_code, signal_name)
        self.exit_code, self.signal_name = exit_code, signal_name


def _run(function: Callable[..., object], index: int, arguments: Sequence[Any], errors: Connection) -> None:
    try:
        function(index, *arguments)
    except Exception:
        errors.send(traceback.format_exc())
        sys.exit(1)


class ProcessContext:
    """Processes that `start_processes` has started."""

    def __init__(self, processes: list[BaseProcess], pipes: list[Connection]) -> None:
        self.processes = processes
        self._running = {process.sentinel: index for index, process in enumerate(processes)}
        self._pipes = {pipe: index for index, pipe in enumerate(pipes)}
        self._tracebacks: dict[int, str] = {}

    def pids(self) -> list[int | None]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait for one process to end, and say whether all have.

        If it failed, the others get `grace_period` seconds and are then stopped, and its failure is raised.
        """
        while self._running and (ready := wait([*self._pipes, *self._running], timeout)):
            for pipe in [each for each in self._pipes if each in ready]:  # a long traceback blocks until read
                with pipe, suppress(EOFError):
                    index = self._pipes.pop(pipe)
                    self._tracebacks[index] = pipe.recv()
            if ended := [self._running.pop(each) for each in list(self._running) if each in ready]:
                for index in ended:
                    self.processes[index].join()
                    if self.processes[index].exitcode:
                        self._stop(grace_period or 0)
                        raise self._failure(index)
                break
        return not self._running

    def _stop(self, grace_period: float) -> None:
        for seconds, action in ((grace_period, "terminate"), (_TERMINATION_SECONDS, "kill")):
            deadline = time.monotonic() + seconds
            for process in self.processes:
                process.join(max(0, deadline - time.monotonic()))
                getattr(process, action)()
        for process in self.processes:
            process.join()

    def _failure(self, index: int) -> ProcessException:
        pid, code = self.processes[index].pid, self.processes[index].exitcode or 0
        if index in self._tracebacks:
            return ProcessRaisedException(f"Process {index} raised:\n{self._tracebacks[index]}", index, pid)
        name = next((each.name for each in signal.Signals if each == -code), None)
        cause = f"signal {name}" if name else f"exit code {code}"
        return ProcessExitedException(f"Process {index} terminated with {cause}.", index, pid, code, name)


def start_processes(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
    numa_options: Any = None,
) -> ProcessContext | None:
    """Call `fn(index, *args)` in each of `nprocs` processes. Unless `join`, return at once with them."""
    unsupported("start_processes", numa_options=numa_options)
    context: Any = multiprocessing.get_context(start_method)
    processes, pipes = [], []
    for index in range(nprocs):
        ours, theirs = context.Pipe(duplex=False)
        with theirs:
            processes.append(context.Process(target=_run, args=(fn, index, args, theirs), daemon=daemon))
            processes[-1].start()
        pipes.append(ours)
    started = ProcessContext(processes, pipes)
    while join and not started.join():
        pass
    return None if join else started


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """`start_processes`. Under "spawn", `fn` must be defined at the top level of a module."""
    return start_processes(fn, args, nprocs, join, daemon, start_method)
