"""PyTorch's `autograd` names."""

from gradwell.core.autograd.engine import backward, grad
from gradwell.core.modes import enable_grad, no_grad, set_grad_enabled

__all__ = ["backward", "enable_grad", "grad", "no_grad", "set_grad_enabled"]
