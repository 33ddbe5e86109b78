"""What makes a tensor inside `vmap` stand for many.

Such a tensor has the layout of one example, so composites, modules and autograd work on it unchanged. In
place of an address it has an `Examples`, which no kernel can mistake for one. `ops/batching/` does the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor


class NeedsOneExample(RuntimeError):
    """Something wanted the data of a tensor that stands for many."""

    def __init__(self) -> None:
        super().__init__(
            "vmap: this tensor stands for a whole batch of examples, so it has no one value to read. It "
            "can't go to `.item()`, NumPy, an `if`, a compiled graph or an operation whose result's shape "
            "depends on data, and it can leave the function only as a result. For a branch, use gw.where."
        )


class Level:
    """One call of `vmap`, as an interceptor. This is as much of it as autograd needs."""

    def own(self, tensors: Any) -> None:
        """Note tensors that were made just now."""
        raise NotImplementedError

    def apply_rule(self, rule: Any, inputs: tuple[Any, ...]) -> Any:
        """Run the `vmap` method of a user's `Function`."""
        raise NotImplementedError

    def on_wholes(self, hook: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        """A function of one example's gradient, as one of the batch's."""
        raise NotImplementedError

    def bridge(self, node: Any, inputs: Any, results: Any) -> None:
        """Give whole batches the history that a node, which is no primitive's, gave to their examples."""
        raise NotImplementedError


class Examples:
    """`whole` has the examples along its first dimension. `offset` is in bytes, within one's storage."""

    __slots__ = ("level", "offset", "whole")

    def __init__(self, level: Level, whole: Tensor, offset: int) -> None:
        self.level, self.whole, self.offset = level, whole, offset

    def __sub__(self, start: int) -> int:
        if type(start) is not int or self.level not in modes.interceptors:
            raise NeedsOneExample
        return self.offset - start

    def _refuse(self, *_: Any) -> NoReturn:
        raise NeedsOneExample

    __index__ = __add__ = __radd__ = __rsub__ = _refuse


def examples_of(value: Any) -> Examples | None:
    address: Any = value._address if isinstance(value, Tensor) else None
    return address if type(address) is Examples else None


def open_levels() -> list[Level]:
    """The calls of `vmap` that this thread is in, innermost first."""
    return [each for each in modes.interceptors[::-1] if isinstance(each, Level)]


def level_of(values: Any) -> Level | None:
    """The innermost `vmap` that maps one of these values."""
    mapping = {examples.level for examples in map(examples_of, values) if examples}
    return next((level for level in open_levels() if level in mapping), None)


def all_examples(tensor: Tensor) -> Tensor:
    """The ordinary tensor behind this one, with a leading dimension for each `vmap` that maps it."""
    while examples := examples_of(tensor):
        tensor = examples.whole
    return tensor
