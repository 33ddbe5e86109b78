"""Memory that processes share. It has no name in any file system, so no crash can leave it behind."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

IS_AVAILABLE = os.name == "posix"

_attached: weakref.WeakValueDictionary[tuple[int, int], Segment] = weakref.WeakValueDictionary()


@cache
def _libc() -> ctypes.CDLL:
    """Python's own `mmap` keeps a descriptor for each mapping, and a process may have only about 1,000."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


def new_descriptor() -> int:
    """An empty file without a name, which is in memory where the system has such."""
    if not IS_AVAILABLE:
        raise NotImplementedError("Shared memory isn't supported on this operating system.")
    if hasattr(os, "memfd_create"):
        return os.memfd_create("gradwell")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Segment:
    """A mapping of a descriptor's whole file. With `keeps`, it owns the descriptor and can be sent on."""

    def __init__(self, descriptor: int, keeps: bool) -> None:
        self.size = os.fstat(descriptor).st_size
        access = mmap.PROT_READ | mmap.PROT_WRITE
        self.address: int = _libc().mmap(None, self.size, access, mmap.MAP_SHARED, descriptor, 0)
        if self.address == -1:
            code = ctypes.get_errno()
            raise OSError(code, f"Can't map {self.size:,} bytes of shared memory: {os.strerror(code)}")
        self.descriptor = descriptor if keeps else None
        self.user: Callable[[], Any] = lambda: None
        self.__array_interface__ = {"shape": (self.size,), "typestr": "|u1", "data": (self.address, False)}
        release = weakref.finalize(self, _release, self.address, self.size, self.descriptor)
        release.atexit = False  # another exit handler may yet read it

    @staticmethod
    def create(size: int) -> Segment:
        from multiprocessing.reduction import ForkingPickler

        descriptor = new_descriptor()
        os.ftruncate(descriptor, max(size, 1))
        ForkingPickler.register(Segment, _reduce)
        return _attach(descriptor)

    def array(self) -> np.ndarray:
        """The bytes. The array keeps them mapped."""
        return np.asarray(self)

    def set_user(self, user: Any) -> None:
        """Have `user()` give this object for as long as it lives."""
        self.user = weakref.ref(user)


def _release(address: int, size: int, descriptor: int | None) -> None:
    _libc().munmap(address, size)
    if descriptor is not None:
        os.close(descriptor)


def _attach(descriptor: int) -> Segment:
    """One mapping for each file, however often it arrives."""
    status = os.fstat(descriptor)
    key = status.st_dev, status.st_ino
    if (segment := _attached.get(key)) is None:
        segment = _attached[key] = Segment(descriptor, keeps=True)
    else:
        os.close(descriptor)
    return segment


def _reduce(segment: Segment) -> Any:
    from multiprocessing.reduction import DupFd

    assert segment.descriptor is not None
    return _receive, (DupFd(segment.descriptor),)


def _receive(ticket: Any) -> Segment:
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.register(Segment, _reduce)
    return _attach(ticket.detach())
