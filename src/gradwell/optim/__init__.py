"""Optimisers, as in `torch.optim`."""

from gradwell.optim.adam import Adam, AdamW
from gradwell.optim.optimizer import Optimizer
from gradwell.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
