"""Networks with torchvision's layers and `state_dict` keys, so that its checkpoints load."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradwell.core.namespaces import attribute_finder as _attribute_finder
from gradwell.vision.models.pretrained import Weights as Weights
from gradwell.vision.models.pretrained import WeightsEnum as WeightsEnum
from gradwell.vision.models.registry import *
from gradwell.vision.models.resnet import *

if not _TYPE_CHECKING:
    __getattr__ = _attribute_finder(__name__)
