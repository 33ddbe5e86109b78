"""Where a tensor lives."""

from __future__ import annotations

import re
from typing import Any, Self

from gradwell.core.modes import modes

_KNOWN_TYPES = ("cpu", "meta", "cuda", "mps", "xpu")


class Device:
    """A device, such as `gw.device("cpu")`. Tensors on "meta" have a shape and a dtype but no data.

    As a context manager, it is where factories and layers put new tensors.
    """

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: DeviceLike, index: int | None = None) -> None:
        if not isinstance(type, Device | str | int):
            raise TypeError(f"A device is a string, a number or a gw.device, and not {type!r}.")
        text = f"cuda:{type}" if isinstance(type, int) else str(type)
        match = re.fullmatch(r"([a-z]+)(?::(\d+))?", text if index is None else f"{text}:{index}")
        if not match or match[1] not in _KNOWN_TYPES:
            raise RuntimeError(
                f"Invalid device {text!r}: expected 'cpu' or 'meta', with an optional ':index'."
            )
        self.type, self.index = match[1], None if match[2] is None else int(match[2])

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (str(self),)

    def __enter__(self) -> Self:
        modes.default_devices += (self,)
        return self

    def __exit__(self, *_: object) -> None:
        modes.default_devices = modes.default_devices[:-1]


DeviceLike = Device | str | int

cpu, meta = Device("cpu"), Device("meta")
_AVAILABLE = {"cpu": cpu, "meta": meta}


def resolve(device: DeviceLike | None) -> Device:
    """The one instance that tensors use for a `device=` argument, so that `is` compares them."""
    if device is None:
        return get_default_device()
    if type(device) is str and device in _AVAILABLE:
        return _AVAILABLE[device]
    name = device.type if isinstance(device, Device) else Device(device).type
    if name not in _AVAILABLE:
        raise RuntimeError(f"The device {name!r} isn't available: Gradwell runs on 'cpu' and 'meta'.")
    return _AVAILABLE[name]


def get_default_device() -> Device:
    """Where factories put a tensor when they aren't told."""
    return resolve(modes.default_devices[-1]) if modes.default_devices else cpu


def set_default_device(device: DeviceLike | None) -> None:
    """Change what `get_default_device` gives on this thread."""
    modes.default_devices = (resolve(cpu if device is None else device), *modes.default_devices[1:])
