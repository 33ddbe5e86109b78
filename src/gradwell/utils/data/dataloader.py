"""`DataLoader`, and what goes with it."""

from gradwell.data.collation import default_collate, default_convert
from gradwell.data.loader import DataLoader
from gradwell.data.worker import get_worker_info

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]
