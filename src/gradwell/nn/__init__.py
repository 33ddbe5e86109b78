"""What models are built from: `Module`, `Parameter` and the layers."""

from gradwell.nn import attention as attention
from gradwell.nn import functional as functional
from gradwell.nn import init as init
from gradwell.nn import parallel as parallel
from gradwell.nn import utils as utils
from gradwell.nn.modules import *
from gradwell.nn.parallel import DataParallel as DataParallel
from gradwell.nn.parameter import Buffer as Buffer
from gradwell.nn.parameter import Parameter as Parameter
from gradwell.nn.parameter import UninitializedBuffer as UninitializedBuffer
from gradwell.nn.parameter import UninitializedParameter as UninitializedParameter
from gradwell.ops.linear_classification import LinearCrossEntropyOptions as LinearCrossEntropyOptions
