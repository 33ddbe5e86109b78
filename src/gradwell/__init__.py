"""Gradwell: a deep-learning framework that is Python all the way down.

A name that PyTorch has means here what it means there.
"""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradwell import autograd as autograd
from gradwell.backends.settings import *
from gradwell.core import dtypes as _dtypes
from gradwell.core.autograd.anomalies import is_anomaly_check_nan_enabled as is_anomaly_check_nan_enabled
from gradwell.core.autograd.anomalies import is_anomaly_enabled as is_anomaly_enabled
from gradwell.core.autograd.tape import GradientTape as GradientTape
from gradwell.core.devices import Device as _Device
from gradwell.core.devices import get_default_device as get_default_device
from gradwell.core.devices import set_default_device as set_default_device
from gradwell.core.dtypes import can_cast as can_cast
from gradwell.core.dtypes import finfo as finfo
from gradwell.core.dtypes import get_default_dtype as get_default_dtype
from gradwell.core.dtypes import iinfo as iinfo
from gradwell.core.dtypes import promote_types as promote_types
from gradwell.core.dtypes import set_default_dtype as set_default_dtype
from gradwell.core.modes import enable_grad as enable_grad
from gradwell.core.modes import inference_mode as inference_mode
from gradwell.core.modes import is_grad_enabled as is_grad_enabled
from gradwell.core.modes import no_grad as no_grad
from gradwell.core.modes import set_grad_enabled as set_grad_enabled
from gradwell.core.namespaces import attribute_finder as _attribute_finder
from gradwell.core.namespaces import forget_modules as _forget_modules
from gradwell.core.shapes import MemoryFormat as _MemoryFormat
from gradwell.core.shapes import Size as Size
from gradwell.core.shapes import channels_last as channels_last
from gradwell.core.shapes import contiguous_format as contiguous_format
from gradwell.core.shapes import preserve_format as preserve_format
from gradwell.core.tensor import Tensor as Tensor
from gradwell.ops import *
from gradwell.runtime.allocator import OutOfMemoryError as OutOfMemoryError
from gradwell.runtime.allocator import empty_cache as empty_cache
from gradwell.runtime.native import get_num_threads as get_num_threads
from gradwell.runtime.native import set_num_threads as set_num_threads

__version__ = "0.1.0"

_forget_modules(globals(), "gradwell.ops")

newaxis = None

device = _Device
dtype = _dtypes.DType
memory_format = _MemoryFormat

bool = _dtypes.boolean
uint8 = _dtypes.uint8
int8 = _dtypes.int8
int16 = short = _dtypes.int16
int32 = int = _dtypes.int32
int64 = long = _dtypes.int64
float16 = half = _dtypes.float16
bfloat16 = _dtypes.bfloat16
complex64 = cfloat = _dtypes.complex64
complex128 = cdouble = _dtypes.complex128
float32 = float = _dtypes.float32
float64 = double = _dtypes.float64

# These are imported on first use, as are the submodules.
_HOMES = {
    "autocast": "gradwell.amp.autocast_mode",
    "get_autocast_dtype": "gradwell.amp.autocast_mode",
    "is_autocast_enabled": "gradwell.amp.autocast_mode",
    "GradScaler": "gradwell.amp.grad_scaler",
    "cond": "gradwell.graph.control",
    "while_loop": "gradwell.graph.control",
    "Variable": "gradwell.graph.definition",
    "gradients": "gradwell.graph.definition",
    "placeholder": "gradwell.graph.definition",
    "CaptureError": "gradwell.graph.errors",
    "compile": "gradwell.graph.function",
    "function": "gradwell.graph.function",
    "Graph": "gradwell.graph.graph",
    "print": "gradwell.graph.printing",
    "Session": "gradwell.graph.session",
    "TensorSpec": "gradwell.graph.specs",
    "vmap": "gradwell.ops.batching.mapping",
    "load": "gradwell.serialization",
    "save": "gradwell.serialization",
}

if _TYPE_CHECKING:
    from gradwell import cuda as cuda
    from gradwell import data as data
    from gradwell import datasets as datasets
    from gradwell import debug as debug
    from gradwell import deploy as deploy
    from gradwell import jit as jit
    from gradwell import nn as nn
    from gradwell import optim as optim
    from gradwell import profiler as profiler
    from gradwell import serialization as serialization
    from gradwell import summary as summary
    from gradwell import utils as utils
    from gradwell import vision as vision
    from gradwell.amp.autocast_mode import autocast as autocast
    from gradwell.amp.autocast_mode import get_autocast_dtype as get_autocast_dtype
    from gradwell.amp.autocast_mode import is_autocast_enabled as is_autocast_enabled
    from gradwell.amp.grad_scaler import GradScaler as GradScaler
    from gradwell.graph.control import cond as cond
    from gradwell.graph.control import while_loop as while_loop
    from gradwell.graph.definition import Variable as Variable
    from gradwell.graph.definition import gradients as gradients
    from gradwell.graph.definition import placeholder as placeholder
    from gradwell.graph.errors import CaptureError as CaptureError
    from gradwell.graph.function import compile as compile
    from gradwell.graph.function import function as function
    from gradwell.graph.graph import Graph as Graph
    from gradwell.graph.printing import print as print
    from gradwell.graph.session import Session as Session
    from gradwell.graph.specs import TensorSpec as TensorSpec
    from gradwell.ops.batching.mapping import vmap as vmap
    from gradwell.serialization import load as load
    from gradwell.serialization import save as save
else:  # to a type checker, it would make every misspelt name valid
    __getattr__ = _attribute_finder(__name__, _HOMES)
    # The kernel compiler has the place of PyTorch's `compiler`, and can't import the layers above it.
    globals()["compiler"].__getattr__ = _attribute_finder(
        "gradwell.compiler",
        {
            "compile": _HOMES["compile"],
            **dict.fromkeys(("disable", "is_compiling"), "gradwell.graph.directives"),
        },
    )

    _MODULES = ("cuda", "debug", "jit", "nn", "optim", "serialization", "utils")
    __all__ = sorted({name for name in (*globals(), *_HOMES, *_MODULES) if name[0] != "_"})

    def __dir__() -> list[str]:
        return [*{*globals(), *__all__}]
