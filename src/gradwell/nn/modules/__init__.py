"""`Module` and the layers, one family a file. A file's `__all__` is what `gradwell.nn` exports from it."""

from gradwell.nn.modules.container import *
from gradwell.nn.modules.linear import *
from gradwell.nn.modules.module import Module as Module
