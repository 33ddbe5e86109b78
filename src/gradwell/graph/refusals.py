"""The words for what a trace can't record, where more than one place may meet it."""

from __future__ import annotations

import sys

from gradwell.graph.errors import CaptureError, Place, asks_as_user, refusal

_SIZED_BY_DATA = frozenset({"bincount", "nonzero", "one_hot", "repeat_interleave", "tensor_split"})


def data_dependent_size() -> CaptureError:
    return refusal(
        "the size of this result depends on data, and a graph's sizes are settled before it runs.",
        "Keep the full size, and mask what isn't wanted: `gw.where(mask, x, 0)`, or `(x * mask).sum()`.",
    )


def ambiguous_write(place: Place | None = None) -> CaptureError:
    return refusal(
        "this writes in place to a tensor that, on some paths through a branch or a loop, is also another "
        "tensor that is still in use.",
        "Write `x = x + y` in place of `x += y`, or give the variable a `.clone()` before the branch or "
        "loop.",
        place,
    )


def write_to_listed(place: Place | None = None) -> CaptureError:
    return refusal(
        "this writes in place to a tensor that is also an item of a list whose length is known only when the "
        "graph runs. A graph keeps copies of such items, which wouldn't follow.",
        "Write `x = x + y` in place of `x += y`, or `.clone()` what goes into the list or comes out of it.",
        place,
    )


def host_read() -> CaptureError:
    """For Python that wants a tensor's values. The frames above the user's say what it wanted them for."""
    frame, calls = sys._getframe(1), []
    while frame.f_back and not asks_as_user(frame):
        calls.append(frame.f_code.co_name)
        frame = frame.f_back
    name = next((each for each in reversed(calls) if each not in ("run", "call")), "")
    if not _SIZED_BY_DATA.isdisjoint(calls):
        return data_dependent_size()
    if name == "__bool__":
        return refusal(
            "Python needs the truth of a tensor here, which has no value while the graph is captured.",
            "An `if` or a `while` on a tensor is captured where the function's source is in a file or a "
            "notebook cell, but not in a generator, a property, or a call such as `sorted`. There, use "
            "gw.cond, gw.while_loop or gw.where.",
        )
    if name == "__index__":
        return refusal(
            "Python needs the value of a tensor here, as an index or a count.",
            "A tensor can index another tensor, so stack the items with gw.stack or gw.tensor.",
        )
    spelled = {"__array__": "NumPy", "__format__": "formatting"}.get(name, f"`{name.strip('_')}()`")
    return refusal(
        f"{spelled} needs the values of a tensor, which has none while the graph is captured.",
        "Keep it a tensor: return it and read it outside, or show it with gw.print.",
    )
