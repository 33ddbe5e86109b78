"""PyTorch's `autograd` names."""

from gradwell.autograd import function
from gradwell.core.autograd.engine import backward, grad
from gradwell.core.autograd.function import Function
from gradwell.core.autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck
from gradwell.core.modes import enable_grad, no_grad, set_grad_enabled

__all__ = [
    "Function", "GradcheckError", "backward", "enable_grad", "function", "grad", "gradcheck", "gradgradcheck",
    "no_grad", "set_grad_enabled",
]  # fmt: skip
