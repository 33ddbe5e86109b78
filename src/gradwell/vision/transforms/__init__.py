"""Transforms of PIL images and of tensors (..., C, H, W). The random ones follow `gw.manual_seed`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradwell.core.namespaces import attribute_finder as _attribute_finder
from gradwell.vision.transforms import functional as functional
from gradwell.vision.transforms import transforms as transforms
from gradwell.vision.transforms.transforms import *

if not _TYPE_CHECKING:
    __getattr__ = _attribute_finder(__name__)
