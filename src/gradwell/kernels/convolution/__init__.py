"""Two-dimensional convolution and its gradients.

Every path cuts the output into boxes of pixels. A task copies what its box reads into a zero-padded,
channels-last patch that fits the cache, computes with vectors along the channels, and copies the result out.
Only those copies know the tensors' layouts, and nothing the size of a whole tensor is ever made.

Read in this order:

| File | Job |
|---|---|
| `launches.py` | chooses the path and the block sizes |
| `layouts.py` | copies between either layout and channels-last scratch |
| `windows.py` | boxes of output pixels, and the input that they read |
| `filter_sums.py` | the order in which a weight gradient is summed |
| `direct.py` | implicit matrix products, for any convolution |
| `depthwise.py` | one filter for each channel |
| `winograd.py`, `transforms.py` | 3x3 filters with a quarter of the multiplications |

The input gradient has no kernel of its own. It is a convolution of the output gradient, spread out by the
stride, with flipped filters whose input and output channels have changed places.
"""
