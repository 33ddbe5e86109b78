"""Tools for finding out what a model does. None of them costs anything outside its `with` block."""

from gradwell.debug.captured import run_eagerly
from gradwell.debug.layers import ModelSummary, summary
from gradwell.debug.numerics import check_numerics
from gradwell.debug.profiling import Profile, profile, record_function
from gradwell.debug.watching import watch

__all__ = [
    "ModelSummary", "Profile", "check_numerics", "profile", "record_function", "run_eagerly", "summary",
    "watch",
]  # fmt: skip
