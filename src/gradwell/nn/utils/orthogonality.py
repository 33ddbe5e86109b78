"""Maps from free matrices onto those with orthonormal columns (Lezcano-Casado, 2019)."""

from __future__ import annotations

from gradwell.core.tensor import Tensor
from gradwell.nn.modules.module import Module
from gradwell.ops.creation import zeros_like
from gradwell.ops.joining import cat

_MAPS = ("matrix_exp", "cayley", "householder")


class Orthogonal(Module):
    """The step behind `parametrizations.orthogonal`. A wide matrix is treated as its transpose."""

    def __init__(self, weight: Tensor, kind: str | None, is_trivialized: bool) -> None:
        super().__init__()
        if weight.ndim < 2:
            raise ValueError(f"orthogonal: expected a matrix or a batch of them, not {tuple(weight.shape)}.")
        self.shape, self.is_wide, self.is_trivialized = (
            weight.shape,
            weight.size(-2) < weight.size(-1),
            is_trivialized,
        )
        is_square = weight.size(-2) == weight.size(-1)
        self.kind = kind or ("matrix_exp" if is_square or weight.is_complex() else "householder")
        if self.kind not in _MAPS or (self.kind == "householder" and weight.is_complex()):
            raise ValueError(f"orthogonal: the map must be one of {_MAPS}, the last for real weights only.")
        self.register_buffer("base", None)

    def _turned(self, matrix: Tensor) -> Tensor:
        return matrix.mT if self.is_wide else matrix

    def forward(self, free: Tensor) -> Tensor:
        from gradwell import linalg  # which `import gradwell` leaves until it is needed

        free = self._turned(free)
        rows, columns = free.shape[-2:]
        if self.kind == "householder":  # the diagonal holds only the columns' signs
            vectors, signs = free.tril(-1), free.diagonal(0, -2, -1).int().unsqueeze(-2)
            found = linalg.householder_product(vectors, 2 / (1 + vectors.square().sum(-2))) * signs
        else:
            lower = cat([free.tril(), free.new_zeros(*free.shape[:-1], rows - columns)], -1)
            skew, identity = lower - lower.mH, free.new_ones(rows).diag()
            if self.kind == "cayley":
                found = linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]
            else:
                found = linalg.matrix_exp(skew)[..., :columns]
        return self._turned(self.base @ found if self.is_trivialized else found)

    def right_inverse(self, value: Tensor) -> Tensor:
        """A value that isn't orthonormal is first made so."""
        from gradwell import linalg

        if value.shape != self.shape:
            raise ValueError(f"orthogonal: expected the shape {tuple(self.shape)}, not {tuple(value.shape)}.")
        tall = self._turned(value)
        if not self.is_trivialized:
            if self.kind != "householder":
                raise NotImplementedError(
                    f"orthogonal: assigning through {self.kind} needs use_trivialization."
                )
            packed, tau = tall.geqrf()
            diagonal = packed.diagonal(0, -2, -1)
            diagonal.copy_(diagonal.sign().where(tau != 0, -diagonal.sign()))
            return self._turned(packed)
        rows, columns = tall.shape[-2:]
        q, r = linalg.qr(cat([tall, tall.new_empty(*tall.shape[:-1], rows - columns).normal_()], -1))
        signs = r.diagonal(0, -2, -1).sgn().unsqueeze(-2)
        self.base = q * signs.where(signs != 0, 1)
        start = zeros_like(value)  # every map takes this to the identity
        start.diagonal(0, -2, -1).fill_(-1)
        return start
