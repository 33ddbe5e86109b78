"""Layers that learn the size of their input at their first call, and then become the ordinary layer."""

from __future__ import annotations

from typing import Any, ClassVar

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.modes import modes, no_grad
from gradwell.core.shapes import Dims, Ints
from gradwell.core.tensor import Tensor
from gradwell.graph.errors import refusal
from gradwell.nn.modules import batchnorm, conv, instancenorm
from gradwell.nn.modules.linear import Linear
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import (
    UninitializedBuffer,
    UninitializedParameter,
    UninitializedTensorMixin,
    is_lazy,
)

__all__ = [
    "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d", "LazyConv1d", "LazyConv2d", "LazyConv3d",
    "LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d", "LazyInstanceNorm1d",
    "LazyInstanceNorm2d", "LazyInstanceNorm3d", "LazyLinear",
]  # fmt: skip


def _initialize(module: LazyModuleMixin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if modes.capture:
        raise refusal(
            f"this {type(module).__name__} has never run, and a graph can't turn it into another layer.",
            "Call the model once before it is captured.",
        )
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{type(module).__name__}.initialize_parameters left a tensor without a shape.")
    del module._forward_pre_hooks[vars(module).pop("_initialize_key")]
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


class LazyModuleMixin(Module):
    """Before the first `forward`, calls `initialize_parameters` with the same arguments.

    That must `materialize` the module's uninitialised tensors, unless loading a state dict already has.
    """

    cls_to_become: ClassVar[type[Any] | None] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_forward_pre_hook(_initialize, with_kwargs=True)
        self._initialize_key = list(self._forward_pre_hooks)[-1]  # unlike a handle, it survives a copy

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} doesn't define initialize_parameters().")

    def _uninitialized(self) -> dict[str, UninitializedTensorMixin]:
        tensors = {**self._parameters, **self._buffers}
        return {name: each for name, each in tensors.items() if isinstance(each, UninitializedTensorMixin)}

    def has_uninitialized_params(self) -> bool:
        return bool(self._uninitialized())

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, tensor in self._uninitialized().items():
            if prefix + name in destination:
                destination[prefix + name] = tensor

    def _load_tensor(self, key: str, name: str, own: Tensor, given: Any, assign: bool) -> str | None:
        if is_lazy(given):
            return None if is_lazy(own) else f'"{key}" is uninitialised in the checkpoint.'
        if isinstance(own, UninitializedTensorMixin) and isinstance(given, Tensor):
            own.materialize(given.shape)
        return super()._load_tensor(key, name, own, given, assign)


class _LazyLayer(LazyModuleMixin):
    """One of Gradwell's layers, made with an input size of 0."""

    def _forget_shapes(self) -> None:
        for name, tensor in {**self._parameters, **self._buffers}.items():
            if tensor is not None and tensor.ndim:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=tensor.device, dtype=tensor.dtype))

    def _materialize(self, weight: Ints, others: Ints) -> None:
        """Give the tensors that have no shape theirs, and first values. Loaded ones keep their values."""
        missing = self._uninitialized()
        if not missing:
            return
        loaded = [(each, each.detach().clone()) for each in self._own_state().values() if not is_lazy(each)]
        for name, lazy in missing.items():
            lazy.materialize(weight if name == "weight" else others)
        self.reset_parameters()
        with no_grad():
            for tensor, values in loaded:
                tensor.copy_(values)

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]


class LazyLinear(_LazyLayer, Linear):
    """A `Linear` that takes `in_features` from its first input."""

    cls_to_become = Linear

    def __init__(
        self,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(0, out_features, bias, device, dtype)
        self._forget_shapes()

    def initialize_parameters(self, input: Tensor) -> None:
        self._materialize((self.out_features, input.shape[-1]), (self.out_features,))
        self.in_features = self.weight.shape[1]


class _LazyConv(_LazyLayer, conv._ConvNd):
    def __init__(self, out_channels: int, kernel_size: Dims, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, out_channels, kernel_size, *args, **kwargs)
        self._forget_shapes()

    def initialize_parameters(self, input: Tensor, *_: Any, **__: Any) -> None:
        if input.ndim - self._axes not in (1, 2):
            wanted = f"{self._axes + 1}D or {self._axes + 2}D"
            raise RuntimeError(f"{self._get_name()}: expected {wanted} input, and got {tuple(input.shape)}.")
        self._materialize(self._weight_shape(input.shape[-self._axes - 1]), (self.out_channels,))
        self.in_channels = self.weight.shape[0] if self.transposed else self.weight.shape[1] * self.groups


class _LazyNorm(_LazyLayer, batchnorm._NormBase):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(0, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self._forget_shapes()

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_input_dim(input)
        lacks_batch = isinstance(self, instancenorm._InstanceNorm) and input.ndim == self._input_dims[0]
        self.num_features = input.shape[0 if lacks_batch else 1]
        self._materialize((self.num_features,), (self.num_features,))


class LazyConv1d(_LazyConv, conv.Conv1d):
    """A `Conv1d` that takes `in_channels` from its first input."""

    cls_to_become = conv.Conv1d


class LazyConv2d(_LazyConv, conv.Conv2d):
    """A `Conv2d` that takes `in_channels` from its first input."""

    cls_to_become = conv.Conv2d


class LazyConv3d(_LazyConv, conv.Conv3d):
    """A `Conv3d` that takes `in_channels` from its first input."""

    cls_to_become = conv.Conv3d


class LazyConvTranspose1d(_LazyConv, conv.ConvTranspose1d):
    """A `ConvTranspose1d` that takes `in_channels` from its first input."""

    cls_to_become = conv.ConvTranspose1d


class LazyConvTranspose2d(_LazyConv, conv.ConvTranspose2d):
    """A `ConvTranspose2d` that takes `in_channels` from its first input."""

    cls_to_become = conv.ConvTranspose2d


class LazyConvTranspose3d(_LazyConv, conv.ConvTranspose3d):
    """A `ConvTranspose3d` that takes `in_channels` from its first input."""

    cls_to_become = conv.ConvTranspose3d


class LazyBatchNorm1d(_LazyNorm, batchnorm.BatchNorm1d):
    """A `BatchNorm1d` that takes `num_features` from its first input."""

    cls_to_become = batchnorm.BatchNorm1d


class LazyBatchNorm2d(_LazyNorm, batchnorm.BatchNorm2d):
    """A `BatchNorm2d` that takes `num_features` from its first input."""

    cls_to_become = batchnorm.BatchNorm2d


class LazyBatchNorm3d(_LazyNorm, batchnorm.BatchNorm3d):
    """A `BatchNorm3d` that takes `num_features` from its first input."""

    cls_to_become = batchnorm.BatchNorm3d


class LazyInstanceNorm1d(_LazyNorm, instancenorm.InstanceNorm1d):
    """An `InstanceNorm1d` that takes `num_features` from its first input."""

    cls_to_become = instancenorm.InstanceNorm1d


class LazyInstanceNorm2d(_LazyNorm, instancenorm.InstanceNorm2d):
    """An `InstanceNorm2d` that takes `num_features` from its first input."""

    cls_to_become = instancenorm.InstanceNorm2d


class LazyInstanceNorm3d(_LazyNorm, instancenorm.InstanceNorm3d):
    """An `InstanceNorm3d` that takes `num_features` from its first input."""

    cls_to_become = instancenorm.InstanceNorm3d
