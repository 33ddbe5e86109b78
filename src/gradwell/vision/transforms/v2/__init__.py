"""The names of `torchvision.transforms.v2` for images. There are no boxes, masks or videos."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradwell.core.namespaces import attribute_finder as _attribute_finder
from gradwell.vision.transforms.transforms import *
from gradwell.vision.transforms.v2 import functional as functional
from gradwell.vision.transforms.v2.conversion import *

if not _TYPE_CHECKING:
    __getattr__ = _attribute_finder(__name__)
