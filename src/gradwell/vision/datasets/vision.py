"""What the datasets share: a folder, and transforms for the examples and the labels."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gradwell.data.datasets import Dataset

Change = Callable[[Any], Any] | None
Root = str | os.PathLike[str]


@dataclass
class StandardTransform:
    """One transform for an example and one for its label, as a function of both."""

    transform: Change = None
    target_transform: Change = None

    def __call__(self, input: Any, target: Any) -> tuple[Any, Any]:
        return (
            input if self.transform is None else self.transform(input),
            target if self.target_transform is None else self.target_transform(target),
        )


class VisionDataset(Dataset[Any]):
    """`transforms` takes an example and its label together, and is for datasets of your own."""

    def __init__(
        self,
        root: Root | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        transform: Change = None,
        target_transform: Change = None,
    ) -> None:
        if transform is not None or target_transform is not None:
            if transforms is not None:
                raise ValueError("Give `transforms`, or `transform` and `target_transform`, but not both.")
            transforms = StandardTransform(transform, target_transform)
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transforms, self.transform, self.target_transform = transforms, transform, target_transform

    def _transformed(self, example: Any, label: Any) -> tuple[Any, Any]:
        """Programs assign `transform` later, so it is looked up each time."""
        return StandardTransform(self.transform, self.target_transform)(example, label)

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        shown = {name: getattr(self, name, None) for name in ("root", "transform", "target_transform")}
        lines = [*self.extra_repr().splitlines(), *(f"{k}: {v}" for k, v in shown.items() if v is not None)]
        return "\n".join(
            [
                f"{type(self).__name__} of {len(self)} examples",
                *(textwrap.indent(each, "  ") for each in lines),
            ]
        )
