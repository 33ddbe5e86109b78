"""`Module` and the layers, one family a file. A file's `__all__` is what `gradwell.nn` exports from it."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradwell.core.namespaces import attribute_finder as _attribute_finder
from gradwell.nn.modules.activation import *
from gradwell.nn.modules.adaptive import *
from gradwell.nn.modules.batchnorm import *
from gradwell.nn.modules.container import *
from gradwell.nn.modules.conv import *
from gradwell.nn.modules.distance import *
from gradwell.nn.modules.dropout import *
from gradwell.nn.modules.flatten import *
from gradwell.nn.modules.fold import *
from gradwell.nn.modules.instancenorm import *
from gradwell.nn.modules.lazy import *
from gradwell.nn.modules.linear import *
from gradwell.nn.modules.loss import *
from gradwell.nn.modules.module import Module as Module
from gradwell.nn.modules.multi_head import *
from gradwell.nn.modules.normalization import *
from gradwell.nn.modules.padding import *
from gradwell.nn.modules.pixelshuffle import *
from gradwell.nn.modules.pooling import *
from gradwell.nn.modules.rnn import *
from gradwell.nn.modules.sparse import *
from gradwell.nn.modules.transformer import *
from gradwell.nn.modules.upsampling import *

if not _TYPE_CHECKING:  # importing `utils` here would export it to `nn`, which has its own
    __getattr__ = _attribute_finder(__name__)
