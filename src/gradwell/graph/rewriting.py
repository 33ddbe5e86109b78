"""Functions are traced as they are written: control flow on tensors needs `gw.cond` or `gw.while_loop`."""

from collections.abc import Callable
from typing import Any


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    return function
