"""Each view's twin that gives a contiguous copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradwell.core.shapes import contiguous_format
from gradwell.core.tensor import Tensor
from gradwell.ops import joining, rearranging, striding, views
from gradwell.ops.attach import deliver, method

__all__ = [
    "alias_copy", "as_strided_copy", "detach_copy", "diagonal_copy", "expand_copy", "narrow_copy",
    "permute_copy", "select_copy", "slice_copy", "split_copy", "split_with_sizes_copy", "squeeze_copy",
    "t_copy", "transpose_copy", "unbind_copy", "unfold_copy", "unsqueeze_copy", "view_copy",
]  # fmt: skip


def _copying(view: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    def copy(input: Tensor, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        viewed = view(input, *arguments, **keywords)
        if isinstance(viewed, Tensor):
            return deliver(viewed.clone(memory_format=contiguous_format), out)
        pairs = zip(viewed, [None] * len(viewed) if out is None else out, strict=True)
        return tuple(deliver(each.clone(memory_format=contiguous_format), target) for each, target in pairs)

    copy.__name__ = copy.__qualname__ = f"{name or view.__name__}_copy"
    copy.__doc__ = f"`{name or view.__name__}`, as a contiguous copy."
    return copy


def _slice(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return views.slice_along(input, dim, slice(start, end, step))


def _narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    if dim >= input.ndim:  # PyTorch's class of error differs from `narrow`'s here
        raise RuntimeError(f"narrow_copy: a tensor of shape {tuple(input.shape)} has no dimension {dim}.")
    return views.narrow(input, dim, start, length)


alias_copy = _copying(lambda input: input, "alias")
as_strided_copy = _copying(striding.as_strided)
detach_copy = _copying(views.detach)
diagonal_copy = _copying(rearranging.diagonal)
expand_copy = _copying(views.expand)
narrow_copy = method(_copying(_narrow, "narrow"))
permute_copy = _copying(views.permute)
select_copy = _copying(views.select)
slice_copy = _copying(_slice, "slice")
split_copy = _copying(Tensor.split, "split")
split_with_sizes_copy = _copying(joining.split_with_sizes)
squeeze_copy = _copying(views.squeeze)
t_copy = _copying(views.t)
transpose_copy = _copying(views.transpose)
unbind_copy = _copying(views.unbind)
unfold_copy = _copying(striding.unfold)
unsqueeze_copy = _copying(views.unsqueeze)
view_copy = _copying(views.view)
