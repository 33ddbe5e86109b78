"""PyTorch's path to `ChannelShuffle`."""

from gradwell.nn.modules.pixelshuffle import ChannelShuffle as ChannelShuffle
