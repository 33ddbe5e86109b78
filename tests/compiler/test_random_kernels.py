import numpy as np
import pytest

from gradwell.compiler.backend.elf import undefined_symbols
from gradwell.compiler.pipeline import compile_function
from gradwell.compiler.target import AVX512, NEON
from gradwell.runtime.kernel import Kernel
from tests.compiler.random_kernels import random_arguments, random_source
from tests.compiler.running import assert_matches_python, load_source, users


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(300 if metafunc.config.getoption("--sweep") else 12))


@pytest.fixture
def function(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADWELL_CACHE_DIR", str(tmp_path))
    return load_source(tmp_path / "random_kernel.py", random_source(seed))["kernel"]


def test_a_random_kernel_gives_what_python_gives(function, seed):
    assert_matches_python(function, lambda: random_arguments(seed))


def test_a_random_kernel_gives_the_same_when_compiled_as_the_librarys_own(function, seed):
    expected, actual = random_arguments(seed), random_arguments(seed)
    users(function)(*expected)
    Kernel(function)(*actual)
    for pair in zip(actual, expected):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize("target", [AVX512, NEON], ids=lambda target: target.name)
def test_a_random_kernel_needs_no_outside_symbol(function, seed, target):
    translated = users(function).translate(*random_arguments(seed), target=target)
    assert undefined_symbols(compile_function(translated, "kernel", target).code) == set()
