"""A private path of PyTorch's that programs import from."""

from gradwell.utils.data._utils import collate as collate
