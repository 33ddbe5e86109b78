"""The operations behind the layers, under PyTorch's names: `import gradwell.nn.functional as F`."""

from gradwell.ops.matmul import linear as linear
