"""PyTorch's `autograd` names."""

from typing import TYPE_CHECKING

from gradwell.autograd import function
from gradwell.autograd.variable import Variable
from gradwell.core.autograd.anomalies import detect_anomaly, set_detect_anomaly
from gradwell.core.autograd.engine import backward, grad
from gradwell.core.autograd.function import Function
from gradwell.core.autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck
from gradwell.core.modes import enable_grad, inference_mode, no_grad, set_grad_enabled
from gradwell.core.namespaces import attribute_finder

__all__ = [
    "Function", "GradcheckError", "Variable", "backward", "detect_anomaly", "enable_grad", "function", "grad",
    "gradcheck", "gradgradcheck", "inference_mode", "no_grad", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip

if not TYPE_CHECKING:
    __getattr__ = attribute_finder(__name__)
