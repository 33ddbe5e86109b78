"""The transforms as functions, with nothing random. An image is a PIL image, or a tensor (..., C, H, W)."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradwell.core.namespaces import attribute_finder as _attribute_finder
from gradwell.vision.transforms.functional.color import *
from gradwell.vision.transforms.functional.conversion import *
from gradwell.vision.transforms.functional.filters import *
from gradwell.vision.transforms.functional.images import *
from gradwell.vision.transforms.functional.sizing import *
from gradwell.vision.transforms.functional.warping import *

if not _TYPE_CHECKING:
    __getattr__ = _attribute_finder(__name__)
