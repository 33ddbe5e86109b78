"""A tensor as an interpreted kernel sees it: it checks each access, and tells the open parallel loops."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import numpy as np

from gradwell.compiler.frontend.memory import indices_of
from gradwell.compiler.small import MAX_SIZE, Mat, Vec
from gradwell.compiler.types import Type, int64
from gradwell.ops.user_kernels.races import ADDS, READS, STORES, LoopLog
from gradwell.ops.user_kernels.scalars import Scalar, converted
from gradwell.runtime.numpy_arrays import element_type


def adding(owner: Any) -> Any:
    """For `owner[index] += value`."""
    return replace(owner, adds=True) if isinstance(owner, Elements) else owner


def deferring(owner: Any) -> Any:
    """For `owner[index][more]`."""
    return replace(owner, defers=True) if isinstance(owner, Elements) else owner


def _is_prompt(frame: FrameType) -> bool:
    """Whether this is the debugger's prompt, where looking at an element is no race."""
    return frame.f_code.co_name == "<module>"


def _component(position: int) -> Any:
    return property(
        lambda self: self._load(position, sys._getframe(1)),
        lambda self, value: self._write(self._place(position), value, sys._getframe(1)),
    )


@dataclass(eq=False, repr=False)
class Elements:
    array: np.ndarray
    name: str
    default_float: Type
    loops: Sequence[LoopLog]
    adds: bool = False
    defers: bool = False
    start: tuple[int, ...] = ()  # the indices that were deferred

    x, y, z, w = map(_component, range(4))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> Type:
        return element_type(self.array)

    def __len__(self) -> int:
        return len(self.array)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return repr(self.array)

    def __getitem__(self, index: Any) -> Any:
        return self._load(index, sys._getframe(1))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._write(self._place(index), value, sys._getframe(1))

    def _place(self, index: Any) -> tuple[int, ...]:
        given = (*self.start, *[int(converted(each, int64)) for each in indices_of(index)])
        for axis, (each, size) in enumerate(zip(given, self.shape)):
            if not -size <= each < size:
                raise IndexError(f"index {each} is out of bounds for dimension {axis} with size {size}")
        return tuple(each % size for each, size in zip(given, self.shape[: len(given)], strict=True))

    def _note(self, place: tuple[int, ...], action: str, frame: FrameType) -> None:
        if self.loops and not _is_prompt(frame):
            address = self.array.ctypes.data + sum(map(operator.mul, place, self.array.strides))
            for loop in self.loops:
                loop.note(address, ADDS if self.adds else action, frame, self.name, place)

    def _load(self, index: Any, frame: FrameType) -> Any:
        if any(isinstance(each, slice) for each in indices_of(index)):  # of a tensor, only at the prompt
            return self._read(self.start, frame)[index] if self.start else self.array[index]
        place = self._place(index)
        missing = self.shape[len(place) :]
        if self.defers and missing:
            return replace(self, start=place, defers=False)
        is_large = len(missing) > 2 or max(missing, default=0) > MAX_SIZE  # for a mat: also at the prompt
        return self.array[place] if is_large else self._read(place, frame)

    def _read(self, place: tuple[int, ...], frame: FrameType) -> Any:
        if missing := self.shape[len(place) :]:
            parts = [self._read((*place, at), frame) for at in range(missing[0])]
            return Vec(parts) if len(missing) == 1 else Mat(parts)
        self._note(place, READS, frame)
        number, real = self.array[place], self.default_float
        return Scalar(converted(number, real) if self.dtype.is_float else number, real)

    def _write(self, place: tuple[int, ...], value: Any, frame: FrameType) -> None:
        if len(place) < self.ndim:
            for at in range(self.shape[len(place)]):
                self._write((*place, at), value[at] if isinstance(value, tuple | list) else value, frame)
            return
        self._note(place, STORES, frame)
        self.array[place] = converted(value, self.dtype)
