"""Images, under torchvision's names: `datasets`, `transforms`, `models` and `utils`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradwell.core.extras import needing_extra as _needing_extra
from gradwell.core.namespaces import attribute_finder as _attribute_finder

with _needing_extra("data", "gw.vision"):
    import PIL as _PIL  # noqa: F401

if _TYPE_CHECKING:
    from gradwell.vision import datasets as datasets
    from gradwell.vision import models as models
    from gradwell.vision import transforms as transforms
    from gradwell.vision import utils as utils
else:
    __getattr__ = _attribute_finder(__name__)
