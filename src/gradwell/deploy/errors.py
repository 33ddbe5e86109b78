"""What goes wrong in writing and reading models."""

from gradwell.graph.errors import CaptureError, Place


class ExportError(RuntimeError):
    """A model does something that the format can't hold. The message has the user's line, where known."""

    def __init__(self, problem: str, place: Place | None = None) -> None:
        super().__init__(f"{place} in `{place.function}`: {problem}" if place else problem)


class UncapturedError(ExportError, CaptureError):
    """No format can hold the model, since no graph can."""


class ModelFileError(ValueError):
    """A file is cut, altered, too new, or no model at all."""
