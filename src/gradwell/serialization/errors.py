"""The error for a file that can't be loaded."""


class CheckpointError(RuntimeError):
    """A file is damaged, isn't a checkpoint, or holds something that this release can't load."""
