"""Logs for TensorBoard, in the forms that PyTorch writes. It needs the `tensorboard` extra."""

from gradwell.core.extras import needing_extra

with needing_extra("tensorboard", "SummaryWriter"):
    from gradwell.summary.events import FileWriter
    from gradwell.summary.writer import SummaryWriter

__all__ = ["FileWriter", "SummaryWriter"]
