"""cuDNN's switches. Gradwell's kernels are its own, and are always repeatable."""

from contextlib import AbstractContextManager
from types import SimpleNamespace

from gradwell.backends.switches import absent, switched

enabled = allow_tf32 = True
benchmark = deterministic = False
benchmark_limit: int | None = None
fp32_precision = "none"
conv, rnn = SimpleNamespace(fp32_precision="tf32"), SimpleNamespace(fp32_precision="tf32")

is_available = absent


def version() -> int | None:
    """None, since there is no cuDNN."""
    return None


def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
    fp32_precision: str = "none",
) -> AbstractContextManager[None]:
    """Set the switches inside a `with` block."""
    return switched(__name__, **locals())
