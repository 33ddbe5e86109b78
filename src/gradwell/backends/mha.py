"""The switch of PyTorch's second path through attention layers. Gradwell has one path."""

from gradwell.backends.switches import switch

set_fastpath_enabled, get_fastpath_enabled = switch()
