"""What scripts ask of `cuda` before they fall back to the CPU. Gradwell has no GPU back end."""

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]


def is_available() -> bool:
    """Whether tensors can be put on "cuda"."""
    return device_count() > 0


def device_count() -> int:
    """How many GPUs Gradwell can use."""
    return 0


def manual_seed_all(seed: int) -> None:
    """Seed every GPU's generator. Without a GPU there is nothing to do, as in PyTorch."""


manual_seed = manual_seed_all


def empty_cache() -> None:
    """Give the GPUs' free memory back. Without a GPU there is nothing to do, as in PyTorch."""
