"""What to say when a parallel loop reads a variable that belongs to each of its iterations alone."""

from typing import Any

from gradwell.compiler.frontend.values import Unset

_FOLDS = "`v += x`, `v *= x`, `v = min(v, x)`, `v = max(v, x)`, or a vec's `v = v.minimum(x)` or `maximum`."
_SHARED = Unset(
    "would pass from one parallel iteration to another, or out of the loop.",
    f"Assign it inside the loop before reading it, or only fold values into it in one way: {_FOLDS}",
)
_FRESH = Unset(
    "may be unset here: each iteration of a parallel loop starts without it.",
    "Assign it on every path through the loop's body. To fold into it, give it a value before the loop.",
)
_LISTED = Unset(
    "is a list, a vec or a mat, whose items would pass from one parallel iteration to another.",
    "Use a tensor for what the loop writes, or make this inside the loop.",
)
ENDED = Unset(_SHARED.problem, _SHARED.repair)  # after the loop


def at_start(before: Any, is_rebound: bool) -> Unset:
    """The variable as an iteration finds it. Unless the loop rebinds it, the loop assigns its items."""
    if before is _SHARED or before is _LISTED:  # from the outer axes of a grid
        return before
    if isinstance(before, Unset):
        return _FRESH
    return _SHARED if is_rebound else _LISTED
