"""Where programs find `default_collate_fn_map`, to teach `default_collate` a class of their own."""

from gradwell.data.collation import collate, default_collate, default_collate_fn_map, default_convert

__all__ = ["collate", "default_collate", "default_collate_fn_map", "default_convert"]
