"""A softmax over very many classes, most of them rare (Grave et al., 2017)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.nn.modules.container import ModuleList, Sequential
from gradwell.nn.modules.linear import Linear
from gradwell.nn.modules.module import Module
from gradwell.ops.joining import cat

__all__ = ["AdaptiveLogSoftmaxWithLoss"]


class ASMoutput(NamedTuple):
    """The log-probability of each target, and minus their mean."""

    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes, commonest first, are split at `cutoffs` into a head and clusters.

    Each cluster is `div_value` times narrower than the one before. An eager call runs it only for the rows
    whose target is in it; a captured one, whose shapes can't depend on the targets, for all.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if len(self.cutoffs) < 2 or any(a >= b or b % 1 for a, b in itertools.pairwise([0, *self.cutoffs])):
            raise ValueError(f"cutoffs must be rising integers from 1 to {n_classes - 1}, not {cutoffs}.")
        self.in_features, self.n_classes, self.div_value = in_features, n_classes, div_value
        self.head_bias, self.shortlist_size, self.n_clusters = (
            head_bias,
            self.cutoffs[0],
            len(self.cutoffs) - 1,
        )
        self.head_size = self.shortlist_size + self.n_clusters
        self.head, self.tail = Linear(in_features, self.head_size, head_bias, device, dtype), ModuleList()
        options: dict[str, Any] = {"bias": False, "device": device, "dtype": dtype}
        for depth, (low, high) in enumerate(itertools.pairwise(self.cutoffs), 1):
            width = int(in_features // div_value**depth)
            self.tail.append(
                Sequential(Linear(in_features, width, **options), Linear(width, high - low, **options))
            )

    def reset_parameters(self) -> None:
        for layer in (self.head, *itertools.chain(*self.tail)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> ASMoutput:
        if input_.ndim not in (1, 2) or target_.shape != input_.shape[:-1]:
            raise RuntimeError(
                f"Expected an input of ([batch,] features) and a target for each row, but got "
                f"{tuple(input_.shape)} and {tuple(target_.shape)}."
            )
        input, target = input_.reshape(-1, input_.shape[-1]), target_.reshape(-1, 1)
        # A target past the last class stays past the head, where `gather` refuses it.
        in_head, output = target, input.new_zeros(target.shape)
        for place, (low, high) in enumerate(itertools.pairwise(self.cutoffs)):
            is_inside, within = (target >= low) & (target < high), (target - low).clamp(0, high - low - 1)
            in_head = in_head.masked_fill(is_inside, self.shortlist_size + place)
            if modes.capture:
                output = self.tail[place](input).log_softmax(1).gather(1, within).where(is_inside, output)
            elif len(rows := is_inside.nonzero()[:, 0]):
                found = self.tail[place](input[rows]).log_softmax(1).gather(1, within[rows])
                output = output.index_copy(0, rows, found.to(output.dtype))
        output = (output + self.head(input).log_softmax(1).gather(1, in_head)).view(target_.shape)
        return ASMoutput(output, -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes."""
        common, *clusters = (
            self.head(input).log_softmax(-1).split([self.shortlist_size, *[1] * self.n_clusters], -1)
        )
        return cat(
            [common, *(each + tail(input).log_softmax(-1) for each, tail in zip(clusters, self.tail))], -1
        )

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row."""
        return self.log_prob(input).argmax(-1)
