"""oneDNN's switches. Gradwell's kernels are its own."""

from contextlib import AbstractContextManager

from gradwell.backends.switches import absent, switched

enabled = True
allow_tf32 = deterministic = False
fp32_precision = "none"

is_available = absent


def flags(
    enabled: bool = False, deterministic: bool = False, allow_tf32: bool = True, fp32_precision: str = "none"
) -> AbstractContextManager[None]:
    """Set the switches inside a `with` block."""
    return switched(__name__, **locals())
