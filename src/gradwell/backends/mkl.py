"""Gradwell's matrix products are its own, and use no MKL."""

from gradwell.backends.switches import absent

is_available = absent
