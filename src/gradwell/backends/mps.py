"""Gradwell has no back end for Apple's GPUs."""

from gradwell.backends.switches import absent

is_available = is_built = absent
