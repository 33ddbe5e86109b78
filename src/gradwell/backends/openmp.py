"""Gradwell's threads are its own, and use no OpenMP."""

from gradwell.backends.switches import absent

is_available = absent
