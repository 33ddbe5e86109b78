"""The errors for a file that can't be loaded."""

from pickle import UnpicklingError


class CheckpointError(RuntimeError):
    """A file is damaged, isn't a checkpoint, or holds something that this release can't load."""


class RefusedGlobalError(CheckpointError, UnpicklingError):
    """A file asks for a class or a function that the caller hasn't allowed."""
