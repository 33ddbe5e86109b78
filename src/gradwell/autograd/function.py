"""PyTorch's `autograd.function` names."""

from gradwell.core.autograd.function import Function, FunctionCtx, once_differentiable

__all__ = ["Function", "FunctionCtx", "once_differentiable"]
