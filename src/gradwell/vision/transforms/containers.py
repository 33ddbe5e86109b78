"""Transforms that are made of others. Any function can be one of those."""

from __future__ import annotations

import bisect
import itertools
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gradwell.nn import Module
from gradwell.vision.transforms import draws

__all__ = ["Compose", "Lambda", "RandomApply", "RandomChoice", "RandomOrder"]

Step = Callable[..., Any]


class Compose(Module):
    """Each in turn. Given an image and a label, each gets both.

    >>> from gradwell.vision import transforms
    >>> prepare = Compose([transforms.Resize(4), transforms.CenterCrop(4)])
    >>> prepare(gw.zeros(3, 8, 12)).shape
    gradwell.Size([3, 4, 4])
    """

    def __init__(self, transforms: Sequence[Step]) -> None:
        super().__init__()
        if not hasattr(transforms, "__len__"):
            raise TypeError(
                f"{type(self).__name__} takes a list of transforms, not a {type(transforms).__name__}."
            )
        for each in transforms:
            if isinstance(each, type) and issubclass(each, Module):
                raise TypeError(f"{each.__name__} is a class of transforms. Make one: {each.__name__}(...).")
        self.transforms = transforms

    def _chosen(self) -> Iterable[Step]:
        return self.transforms

    def forward(self, img: Any, *others: Any) -> Any:
        sample = (img, *others) if others else img
        for step in self._chosen():
            sample = step(*sample) if others else step(sample)
        return sample

    def __repr__(self) -> str:
        lines = [*([f"p={self.p}"] if "p" in vars(self) else []), *map(repr, self.transforms)]
        return "\n".join([f"{type(self).__name__}(", *(textwrap.indent(each, "    ") for each in lines), ")"])


class RandomApply(Compose):
    """All of them with the probability `p`, and otherwise none."""

    def __init__(self, transforms: Sequence[Step], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = draws.checked_chance(p)

    def _chosen(self) -> Iterable[Step]:
        return self.transforms if draws.happens(self.p) else ()


class RandomOrder(Compose):
    """All of them, shuffled."""

    def _chosen(self) -> Iterable[Step]:
        return [self.transforms[index] for index in draws.order(len(self.transforms))]


class RandomChoice(Compose):
    """One of them. `p` has their weights."""

    def __init__(self, transforms: Sequence[Step], p: Sequence[float] | None = None) -> None:
        super().__init__(transforms)
        weights = [1] * len(transforms) if p is None else p
        if len(weights) != len(transforms) or not sum(weights) > 0 or min(weights) < 0:
            raise ValueError(
                f"RandomChoice needs a weight for each of its {len(transforms)} transforms, not {p}."
            )
        self.p = p

    def _chosen(self) -> Iterable[Step]:
        edges = list(itertools.accumulate([1.0] * len(self.transforms) if self.p is None else self.p))
        return [self.transforms[bisect.bisect(edges, draws.shares(1)[0] * edges[-1])]]


class Lambda(Module):
    """A function as a transform."""

    def __init__(self, lambd: Step) -> None:
        super().__init__()
        if not callable(lambd):
            raise TypeError(f"Lambda takes a function, not a {type(lambd).__name__}.")
        self.lambd = lambd

    def forward(self, img: Any) -> Any:
        return self.lambd(img)
