"""Standard sets of labelled images, as `gw.data.Dataset`s.

`catalog` says where each is and whose it is. `mnist` and `cifar` find and read their files, for `load` and
for `gw.vision.datasets` alike, and `downloads` fetches what is missing.
"""

from gradwell.datasets.downloads import DownloadError
from gradwell.datasets.loading import NAMES, StandardDataset, load

__all__ = ["NAMES", "DownloadError", "StandardDataset", "load"]
