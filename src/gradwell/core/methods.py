"""The base class that declares, in `methods.pyi`, the methods which `ops` attaches to `Tensor`."""


class TensorMethods:
    __slots__ = ()
