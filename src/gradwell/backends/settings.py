"""Requests to trade precision or repeatability for speed. Gradwell keeps both, whatever is asked."""

from types import SimpleNamespace

__all__ = [
    "are_deterministic_algorithms_enabled", "get_float32_matmul_precision", "get_num_interop_threads",
    "is_deterministic_algorithms_warn_only_enabled", "set_float32_matmul_precision", "set_flush_denormal",
    "set_num_interop_threads", "use_deterministic_algorithms",
]  # fmt: skip

_asked = SimpleNamespace(precision="highest", deterministic=False, warn_only=False, interop_threads=1)


def set_float32_matmul_precision(precision: str) -> None:
    """Allow less precise products. They are computed in full float32 all the same."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"The precision is 'highest', 'high' or 'medium', and not {precision!r}.")
    _asked.precision = precision


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was last given."""
    return _asked.precision


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for repeatable results, which built-in operations always give."""
    _asked.deterministic, _asked.warn_only = bool(mode), bool(warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    """The `mode` that `use_deterministic_algorithms` was last given."""
    return _asked.deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """The `warn_only` that `use_deterministic_algorithms` was last given."""
    return _asked.warn_only


def set_flush_denormal(mode: bool) -> bool:
    """Ask for subnormal numbers to count as zero. They never do, so the answer to that is False."""
    return not mode


def set_num_interop_threads(count: int) -> None:
    """Allow operations to run side by side. They run one after another all the same."""
    if count < 1:
        raise RuntimeError(f"set_num_interop_threads expects a positive integer, and not {count}.")
    _asked.interop_threads = count


def get_num_interop_threads() -> int:
    """What `set_num_interop_threads` was last given."""
    return _asked.interop_threads
