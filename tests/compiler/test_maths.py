import math
import re
from fractions import Fraction
from functools import cache

import mpmath
import numpy as np
import pytest
import torch

from gradwell.compiler import maths
from gradwell.compiler.backend.elf import undefined_symbols
from gradwell.compiler.language import lanes, load, store
from gradwell.compiler.pipeline import compile_function
from gradwell.compiler.target import TARGETS, host_targets
from gradwell.runtime.kernel import buffer_of, kernel
from gradwell.runtime.targets import use_target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])

WIDTH = 4


@kernel
def in_lanes(function, out, operands, size):
    for i in lanes(size):
        out[i] = function(*[operand[i] for operand in operands])


@kernel
def in_scalars(function, out, operands, size):
    for i in range(size):
        out[i] = function(*[operand[i] for operand in operands])


@kernel
def in_vectors(function, out, operands, size):
    for i in range(0, size, WIDTH):
        store(out, i, function(*[load(operand, i, WIDTH) for operand in operands]))


def run(function, *operands, loop=in_lanes):
    size = len(operands[0])
    padded = [np.resize(operand, size + -size % WIDTH) for operand in operands]
    out = np.empty_like(padded[0])
    loop(function, buffer_of(out), tuple(map(buffer_of, padded)), len(out))
    return out[:size]


@pytest.fixture(params=list(host_targets()))
def on_each_target(request):
    with use_target(request.param):
        yield


def from_torch(function):
    return lambda x: function(torch.from_numpy(x)).numpy()


def real_cbrt(x):
    return mpmath.sign(x) * mpmath.cbrt(abs(x))


# For each approximation: the function in float64, the function in mpmath, and where to look closely.
APPROXIMATIONS = {
    "exp": (np.exp, mpmath.exp, [(-1, 1), (-105, 90), (-746, 711)]),
    "exp2": (np.exp2, lambda x: 2**x, [(-1, 1), (-151, 129), (-1076, 1025)]),
    "expm1": (np.expm1, mpmath.expm1, [(-1, 1), (-40, 90), (700, 711)]),
    "log": (np.log, mpmath.log, [(0, 2), (0.99, 1.01), (1, 20)]),
    "log2": (np.log2, lambda x: mpmath.log(x, 2), [(0, 2), (0.99, 1.01), (1, 20)]),
    "log10": (np.log10, mpmath.log10, [(0, 2), (0.99, 1.01), (1, 20)]),
    "log1p": (np.log1p, mpmath.log1p, [(-1, 1), (-1e-7, 1e-7), (1, 20)]),
    "cbrt": (np.cbrt, real_cbrt, [(-8, 8)]),
    "tanh": (np.tanh, mpmath.tanh, [(-0.3, 0.3), (-2, 2), (-21, 21)]),
    "sinh": (np.sinh, mpmath.sinh, [(-2, 2), (-90, 90), (709, 711)]),
    "cosh": (np.cosh, mpmath.cosh, [(-2, 2), (-90, 90), (709, 711)]),
    "asinh": (np.arcsinh, mpmath.asinh, [(-1, 1), (-30, 30)]),
    "acosh": (np.arccosh, mpmath.acosh, [(1, 1.01), (1, 2), (1, 30)]),
    "atanh": (np.arctanh, mpmath.atanh, [(-1, 1), (0.9999, 1)]),
    "sigmoid": (lambda x: np.exp(-np.logaddexp(0, -x)), mpmath.sigmoid, [(-20, 40), (-105, 0), (-746, -700)]),
    "erf": (from_torch(torch.erf), mpmath.erf, [(-1, 1), (-6, 6)]),
    "erfc": (from_torch(torch.erfc), mpmath.erfc, [(-6, 1), (0, 11), (10, 28)]),
    "erfinv": (from_torch(torch.erfinv), mpmath.erfinv, [(-1, 1), (0.999, 1), (1 - 1e-6, 1), (1 - 1e-13, 1)]),
    "sin": (np.sin, mpmath.sin, [(-7, 7), (-2e5, 2e5), (0, 3e6)]),
    "cos": (np.cos, mpmath.cos, [(-7, 7), (-2e5, 2e5), (0, 3e6)]),
    "tan": (np.tan, mpmath.tan, [(-7, 7), (-2e5, 2e5), (0, 3e6)]),
    "asin": (np.arcsin, mpmath.asin, [(-1, 1), (0.49, 0.55), (0.9999, 1)]),
    "acos": (np.arccos, mpmath.acos, [(-1, 1), (0.49, 0.55), (0.9999, 1)]),
    "atan": (np.arctan, mpmath.atan, [(-2, 2), (-50, 50)]),
    "atan2": (np.arctan2, mpmath.atan2, [(-2, 2)]),
    "hypot": (np.hypot, mpmath.hypot, [(-2, 2), (0, 1e-310), (0, 1e-170), (0, 1e170), (0, 1.7e308)]),
    "pow": (np.power, mpmath.power, [(0, 2), (0, 150)]),
}
EXACT = {
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "fmod": np.fmod,
    "remainder": np.remainder,
    "floor_divide": np.floor_divide,
    "copysign": np.copysign,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "isfinite": np.isfinite,
}
BINARY = {"atan2", "hypot", "pow", "fmod", "remainder", "floor_divide", "copysign"}


def edges(dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 1e-8, 0.1, 0.5 - info.epsneg / 2, 0.5]
    sizes += [1 - info.epsneg, 1, 1 + info.eps, 1.5, 2, 2.5, 3, whole - 0.5, whole + 1, 2 * whole, 1e30]
    sizes = np.array([*sizes, info.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def operands_for(name, dtype, count, ranges=((-9, 9),)):
    """Edge cases in every combination, random bit patterns, and samples from each range."""
    random = np.random.default_rng(0)
    operands = []
    for edge in np.meshgrid(*[edges(dtype)] * (1 + (name in BINARY))):
        patterns = np.frombuffer(random.bytes(count * edge.itemsize), dtype)
        samples = [random.uniform(low, high, count).astype(dtype) for low, high in ranges]
        # Multiplying makes signalling NaNs quiet: C's `pow` and `hypot` treat them differently.
        operands.append(np.concatenate([edge.ravel(), patterns * 1, *samples]))
    return operands


def true_values(name, operands):
    """The function's values as a float64 and the rest."""
    in_float64, in_mpmath, _ = APPROXIMATIONS[name]
    high = in_float64(*(operand.astype("float64") for operand in operands))
    low = np.zeros_like(high)
    if operands[0].dtype == "float64":
        ordinary = np.all([np.isfinite(each) & (each != 0) for each in (high, *operands)], axis=0)
        with mpmath.workprec(128):  # mpmath's power loses as many bits as the exponent has
            for i in np.flatnonzero(ordinary):
                value = in_mpmath(*(mpmath.mpf(operand[i]) for operand in operands))
                high[i], low[i] = float(value), float(value - float(value))
    return high, low


@cache
def samples_of(name, dtype):
    operands = operands_for(name, dtype, 20_000 if dtype == "float32" else 200, APPROXIMATIONS[name][2])
    return operands, true_values(name, operands)


def stated_error(function, dtype):
    stated = re.search(r"([\d.]+) ulp in float32,\s+([\d.]+) in float64", function.__doc__)
    return float(stated[1 if dtype == "float32" else 2])


def errors_in_ulp(actual, high, low):
    """Infinite wherever a NaN, an infinity or a sign is wrong."""
    rounded, info = high.astype(actual.dtype), np.finfo(actual.dtype)
    ulp = np.spacing(np.minimum(abs(rounded), info.max * 0.75)).astype("float64")
    errors = np.where(
        np.isfinite(rounded), abs(actual - high - low) / ulp, np.where(actual == rounded, 0, np.inf)
    )
    errors[np.isnan(actual) | (np.signbit(actual) != np.signbit(rounded))] = np.inf
    errors[np.isnan(actual) & np.isnan(rounded)] = 0
    return errors


def assert_accurate(function, operands, truth):
    actual = run(function, *operands)
    errors = errors_in_ulp(actual, *truth)
    worst = errors.argmax()
    assert errors[worst] <= stated_error(function, actual.dtype) <= 4, (
        f"{[operand[worst] for operand in operands]} gave {actual[worst]}, not {truth[0][worst]}"
    )


def assert_identical(actual, expected):
    expected = np.asarray(expected).astype(actual.dtype)
    np.testing.assert_array_equal(actual, expected)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


@both_floats
@pytest.mark.parametrize("name", APPROXIMATIONS)
def test_an_approximation_is_within_its_stated_error(name, dtype, on_each_target):
    assert_accurate(getattr(maths, name), *samples_of(name, dtype))


@both_floats
@pytest.mark.parametrize("name", EXACT)
def test_an_exact_function_gives_numpys_bits(name, dtype, on_each_target):
    operands = operands_for(name, dtype, 5000)
    operands = [np.concatenate([operand, np.round(operand * 2) / 2]) for operand in operands]
    assert_identical(run(getattr(maths, name), *operands), EXACT[name](*operands))


@both_floats
def test_exp_of_nonpositive_is_exp_down_to_the_smallest_normal(dtype, on_each_target):
    x = -abs(samples_of("exp", dtype)[0][0])
    short, full = run(maths.exp_of_nonpositive, x), run(maths.exp, x)
    flushed = (full < np.finfo(dtype).tiny) & (short == 0)
    assert_identical(short[~flushed], full[~flushed])
    assert set(short[x == -np.inf]) == {0}


@both_floats
def test_pow_is_accurate_from_underflow_to_overflow(dtype, on_each_target):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    bases = [random.uniform(0.7, 1.42, 500), 1 + random.integers(-99, 99, 100) * info.eps]
    x = np.concatenate([*bases, 10 ** random.uniform(-38, 38, 100)]).astype(dtype)
    y = (random.uniform(np.log(info.smallest_subnormal), np.log(info.max), len(x)) / np.log(x)).astype(dtype)
    operands = [np.concatenate([x, -x]), np.concatenate([y, np.round(y)])]
    assert_accurate(maths.pow, operands, true_values("pow", operands))


@both_floats
def test_results_that_are_short_numbers_are_exact(dtype, on_each_target):
    info = np.finfo(dtype)
    pairs = [(b, e) for b in range(-20, 21) for e in range(54) if abs(b**e) < 2 ** (info.nmant + 1)]
    assert_identical(run(maths.pow, *np.array(pairs, dtype).T), [b**e for b, e in pairs])
    whole = np.arange(250, dtype=dtype)
    assert_identical(run(maths.pow, whole * whole, np.full_like(whole, 0.5)), whole)
    assert_identical(run(maths.cbrt, whole * whole * whole), whole)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(np.ones(len(exponents), dtype), exponents)
    assert_identical(run(maths.exp2, exponents.astype(dtype)), powers)
    assert_identical(run(maths.log2, powers), exponents)
    assert_identical(run(maths.log10, np.array([float(10**e) for e in range(38)], dtype)), range(38))


@both_floats
@pytest.mark.parametrize("name", ["tanh", "erf", "sigmoid"])
def test_a_saturating_function_reaches_one_and_never_passes_it(name, dtype, on_each_target):
    values = run(getattr(maths, name), np.linspace(3, 50, 100_000, dtype=dtype))
    assert values.max() == 1 and (values[-10_000:] == 1).all()


@cache
def nearly_right_angles(dtype):
    """In each binade, a float that continued fractions show to be very near a multiple of pi/2."""
    info, angles = np.finfo(dtype), []
    with mpmath.workprec(1300):
        two_over_pi = Fraction(int(mpmath.ldexp(2 / mpmath.pi, 1250)), 2**1250)
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        turns = two_over_pi * Fraction(2) ** exponent
        angles.append(math.ldexp(turns.limit_denominator(2 ** (info.nmant + 1) - 1).denominator, exponent))
    return np.array(angles, dtype)


@cache
def values_at_nearly_right_angles(name, dtype):
    return true_values(name, [nearly_right_angles(dtype)])


@both_floats
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_near_a_multiple_of_half_pi_keep_their_accuracy(name, dtype, on_each_target):
    truth = values_at_nearly_right_angles(name, dtype)
    assert_accurate(getattr(maths, name), [nearly_right_angles(dtype)], truth)


@pytest.mark.parametrize("loop", [in_lanes, in_vectors], ids=["lanes", "vectors"])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_integer_powers_wrap_around_as_in_pytorch(dtype, loop):
    grid = np.meshgrid(np.arange(-9, 10), [*range(-3, 70), 127])
    base, exponent = (each.ravel().astype(dtype) for each in grid)
    expected = torch.pow(torch.from_numpy(base), torch.from_numpy(exponent)).numpy()
    np.testing.assert_array_equal(run(maths.integer_pow, base, exponent, loop=loop), expected)


@both_floats
@pytest.mark.parametrize("name", [*APPROXIMATIONS, *EXACT])
def test_scalars_and_explicit_vectors_give_the_bits_that_lanes_give(name, dtype):
    function, operands = getattr(maths, name), operands_for(name, dtype, 200, [(-9, 9), (0.99, 1)])
    expected = run(function, *operands)
    assert_identical(run(function, *operands, loop=in_scalars), expected)
    assert_identical(run(function, *operands, loop=in_vectors), expected)


def with_constants(x):
    return (
        maths.pow(2, x)
        + maths.pow(x, 1.5)
        + maths.fmod(7.25, x)
        + maths.hypot(3, x)
        + 1e9 * maths.log1p(1e-9)
    )


@both_floats
def test_python_numbers_mix_with_vectors(dtype):
    x = np.arange(1, 9, dtype=dtype)
    expected = 2**x + x**1.5 + np.fmod(7.25, x) + np.hypot(3, x) + 1e9 * math.log1p(1e-9)
    np.testing.assert_allclose(run(with_constants, x, loop=in_vectors), expected, 4 * np.finfo(dtype).eps)


def log_to_base_three(x):
    return math.log(x, 3)


def length_of_three(x):
    return math.hypot(x, 2, -x)


def whole_minus_fraction(x):
    fraction, whole = math.modf(-9 * x)
    return whole - fraction


def roundings(x):
    return 1000 * math.floor(-9 * x) + 100 * math.ceil(-9 * x) + 10 * math.trunc(-9 * x) + round(4 * x)


def operators(x):
    return -7 % x + 100 * (-7 // x) + x**x


def test_pythons_own_spellings_mean_what_they_mean_in_python():
    x = np.array([0.125, 0.375, 0.625, 0.9])
    unary = [math.log, math.fabs, math.degrees, math.radians, math.erf, math.tan, math.isfinite]
    for function in [*unary, log_to_base_three, length_of_three, whole_minus_fraction, roundings, operators]:
        expected = [float(function(value)) for value in x.tolist()]
        np.testing.assert_allclose(run(function, x), expected, 1e-15, err_msg=function.__name__)


@kernel
def all_functions(unary, binary, x, y, size):
    for function in unary:
        for i in lanes(size):
            x[i] = function(x[i])
    for function in binary:
        for i in lanes(size):
            x[i] = function(x[i], y[i])


@both_floats
@pytest.mark.parametrize("name", TARGETS)
def test_no_target_needs_a_c_library(name, dtype):
    names = [*APPROXIMATIONS, *EXACT, "exp_of_nonpositive"]
    unary = tuple(getattr(maths, each) for each in names if each not in BINARY)
    binary = tuple(getattr(maths, each) for each in names if each in BINARY)
    x = buffer_of(np.empty(0, dtype))
    function = all_functions.translate(unary, binary, x, x, 0, target=TARGETS[name])
    assert undefined_symbols(compile_function(function, "everything", TARGETS[name]).code) == set()
