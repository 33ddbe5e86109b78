"""Embedding tables."""

from __future__ import annotations

from typing import Self

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.tensor import Tensor
from gradwell.nn import functional as F
from gradwell.nn import init
from gradwell.nn.modules.layer import listed, settings
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter
from gradwell.ops.checks import unsupported
from gradwell.ops.creation import empty

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name = self._get_name()
        unsupported(name, sparse=sparse, scale_grad_by_freq=scale_grad_by_freq)
        shape = (num_embeddings, embedding_dim)
        # The two AssertionErrors are PyTorch's choice of class.
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise AssertionError(f"{name}: {padding_idx=} is out of range for {num_embeddings=}.")
        if _weight is not None and _weight.shape != shape:
            raise AssertionError(f"{name}: the weight has shape {tuple(_weight.shape)}, not {shape}.")
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        table = empty(shape, device=device, dtype=dtype) if _weight is None else _weight
        self.weight = Parameter(table, requires_grad=not _freeze)
        if _weight is None:
            self.reset_parameters()

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach().select(0, self.padding_idx))


class Embedding(_Table):
    """Looks up a learned vector for each index. The row `padding_idx` starts at zero and gets no gradient.

    >>> gw.nn.Embedding(100, 8)(gw.tensor([[4, 2, 7]])).shape
    gradwell.Size([1, 3, 8])
    """

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """An embedding on the memory of a matrix, which isn't trained unless `freeze` is False."""
        if embeddings.ndim != 2:
            raise AssertionError(f"Embedding: expected a matrix, and got shape {tuple(embeddings.shape)}.")
        rows, columns = embeddings.shape
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(rows, columns, *options, _weight=embeddings, _freeze=freeze)

    def forward(self, input: Tensor) -> Tensor:
        options = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, *options)

    def extra_repr(self) -> str:
        options = settings(self, padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False)
        return listed(self.num_embeddings, self.embedding_dim, options)


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of the learned vectors of each bag of indices: see `F.embedding_bag`.

    >>> gw.nn.EmbeddingBag(100, 8)(gw.tensor([4, 2, 7]), gw.tensor([0, 2])).shape
    gradwell.Size([2, 8])
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, _weight
        super().__init__(num_embeddings, embedding_dim, *options, device=device, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """Bags over the memory of a matrix, which isn't trained unless `freeze` is False."""
        if embeddings.ndim != 2:
            raise AssertionError(f"EmbeddingBag: expected a matrix, and got shape {tuple(embeddings.shape)}.")
        rows, columns = embeddings.shape
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse, embeddings
        return cls(rows, columns, *options, include_last_offset, padding_idx).requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return F.embedding_bag(
            input,
            self.weight,
            offsets,
            *options,
            per_sample_weights,
            self.include_last_offset,
            self.padding_idx,
        )

    def extra_repr(self) -> str:
        options = settings(self, max_norm=None, norm_type=2), f"mode={self.mode!r}"
        return listed(self.num_embeddings, self.embedding_dim, *options, settings(self, padding_idx=None))
