"""PyTorch's `utils` import paths. Each is imported on first use."""

from gradwell.core.namespaces import attribute_finder
from gradwell.utils import checkpoint as checkpoint

__getattr__ = attribute_finder(__name__)
