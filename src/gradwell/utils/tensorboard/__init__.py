"""PyTorch's `utils.tensorboard` names."""

from gradwell.utils.tensorboard.writer import FileWriter, SummaryWriter

__all__ = ["FileWriter", "SummaryWriter"]
