"""PyTorch's `utils.tensorboard.writer` names."""

from gradwell.summary import FileWriter, SummaryWriter, events

__all__ = ["FileWriter", "SummaryWriter"]

# Weights & Biases replaces this name too, and fails if it is missing.
EventFileWriter = events.event_file_writer.EventFileWriter
