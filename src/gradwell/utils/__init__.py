"""PyTorch's `utils` import paths."""

from gradwell.utils import checkpoint as checkpoint
