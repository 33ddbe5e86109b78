"""Runs kernels both ways, compiled and as plain Python."""

import copy
import runpy

import numpy as np

from gradwell.compiler.target import host_targets
from gradwell.runtime.kernel import Kernel
from gradwell.runtime.targets import use_target


def users(function):
    return Kernel(function, is_users=True)


def load_source(path, source):
    path.write_text(source, encoding="utf-8")
    return runpy.run_path(str(path))


def assert_matches_python(function, make_arguments):
    """On every target of this machine. `make_arguments` gives equal, fresh arguments at each call."""
    expected = make_arguments()
    with np.errstate(all="ignore"):
        function(*expected)
    for name in host_targets():
        actual = make_arguments()
        with use_target(name):
            users(function)(*actual)
        for position, pair in enumerate(zip(actual, expected)):
            np.testing.assert_array_equal(*pair, err_msg=f"argument {position} on {name}")


def check(function, *arguments):
    assert_matches_python(function, lambda: copy.deepcopy(arguments))
