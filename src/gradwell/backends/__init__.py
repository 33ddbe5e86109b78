"""PyTorch's switches for its libraries. They are kept and read back, and change no result in Gradwell."""

from gradwell.core.namespaces import attribute_finder

fp32_precision = "none"

__getattr__ = attribute_finder(__name__)
