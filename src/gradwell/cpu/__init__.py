"""The CPU, behind the questions that scripts ask of any device."""

from gradwell.core.namespaces import attribute_finder as _attribute_finder

__getattr__ = _attribute_finder(__name__)


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> str:
    return "cpu"


def synchronize(device: object = None) -> None:
    """There is nothing to wait for: an operation on the CPU is done when it returns."""
