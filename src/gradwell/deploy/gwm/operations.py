"""The operations that a file can name. Files outlive releases, so a row is never changed or removed.

If a primitive changes, its row has to go on taking what files hold. To add a row, read the primitive's
kernel builder, and put all that it takes on trust into `requirements.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gradwell import linalg as linalg  # its primitives are made on import
from gradwell.core.devices import cpu
from gradwell.core.dtypes import DTYPES
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import MemoryFormat
from gradwell.deploy.gwm import requirements as needs
from gradwell.deploy.gwm.fields import chosen, read_float, record, require, typed
from gradwell.deploy.gwm.numbers import NumberReader
from gradwell.kernels.pooling import Axis, Divisor
from gradwell.ops import fourier
from gradwell.ops.complex_elementwise import ComplexElementwise
from gradwell.ops.convolution import Sliding
from gradwell.ops.copying import OVERWRITE
from gradwell.ops.elementwise import Elementwise
from gradwell.ops.on_host import OnHost, OnMatrices
from gradwell.ops.picking import Picks
from gradwell.ops.reducing import Reduction
from gradwell.ops.scans import Scan
from gradwell.ops.tuned import Tuned, WithTensor

Reader = Callable[[Any, NumberReader], Any]  # of a parameter


@dataclass(frozen=True, eq=False)
class Operation:
    """operands: a letter for each. T is a tensor, t a tensor or None, N a number, X a tensor or a number,
        and x any of those. "*" is one tensor or more.
    check: takes what the shape rule takes, before it, and raises for what that would let through.
    results: how many of the primitive's a file has. The others serve its gradient.
    """

    primitive: Primitive
    operands: str
    parameters: Mapping[str, Reader] = field(default_factory=dict)
    check: Callable[..., None] | None = None
    results: int = 1

    @property
    def writes_first(self) -> bool:
        """Whether it changes its first operand, and has no result."""
        return self.primitive.updates or self.primitive is OVERWRITE

    def arguments(self, parameters: Mapping[str, Any], result: Layout | None, saves: bool) -> tuple[Any, ...]:
        """The primitive's parameters: a file's, and those that are no business of a file's."""
        known = {"layout": result, "saves": saves, "device": cpu, "is_adjoint": False, **parameters}
        return tuple(known[name] for name in self.primitive.parameter_names)


# Parameters


def _integer(value: Any, numbers: NumberReader) -> int:
    return numbers.integer(value)


def _size(value: Any, numbers: NumberReader) -> Any:
    return numbers.size(value)


def _flag(value: Any, numbers: NumberReader) -> bool:
    return typed(value, bool) if type(value) is bool else bool(numbers.integer(value))


def _text(value: Any, _: NumberReader) -> str:
    return typed(value, str)


def _optional(read: Reader) -> Reader:
    return lambda value, numbers: None if value is None else read(value, numbers)


def _many(read: Reader) -> Reader:
    return lambda value, numbers: tuple(read(each, numbers) for each in typed(value, list))


def _row(*readers: Reader) -> Reader:
    def read(value: Any, numbers: NumberReader) -> tuple[Any, ...]:
        require(len(typed(value, list)) == len(readers), f"expected {len(readers)} items, not {len(value)}")
        return tuple(reader(each, numbers) for reader, each in zip(readers, value))

    return read


def _fields(make: Callable[..., Any], /, **readers: Reader) -> Reader:
    def read(value: Any, numbers: NumberReader) -> Any:
        given = record(value, list(readers))
        return make(**{name: reader(given[name], numbers) for name, reader in readers.items()})

    return read


def _choice(noun: str, *names: str, **others: Any) -> Reader:
    choices = {name: name for name in names} | others
    return lambda value, _: chosen(choices, value, noun)


def _dims(value: Any, numbers: NumberReader) -> Any:
    return (_INTEGERS if type(value) is list else _optional(_integer))(value, numbers)


_INTEGERS, _SIZES, _PAIR = _many(_integer), _many(_size), _row(_size, _size)
_DTYPE = _choice("dtype", **DTYPES)
_FORMAT = _choice("memory format", **MemoryFormat.__members__)
_SLIDING = _fields(Sliding, stride=_PAIR, padding=_PAIR, far_padding=_PAIR, dilation=_PAIR, groups=_size)
_AXIS = _fields(Axis, size=_size, outputs=_size, kernel=_size, stride=_size, padding=_size, dilation=_size)
_POOLING = {"axes": _row(_AXIS, _AXIS), "memory_format": _FORMAT}
_DIVISOR = _fields(Divisor, override=_size, counts_padding=lambda *given: int(_flag(*given)))
_PICKS = _fields(
    Picks,
    name=_text,
    dims=_INTEGERS,
    place=_optional(_integer),
    wraps=_flag,
    error=_choice("error", IndexError=IndexError, RuntimeError=RuntimeError),
    keeps_order=_flag,
    frozen=_optional(_size),
    labels=_INTEGERS,
)
_RESIZE = _row(_size, _size, _optional(lambda value, _: read_float(value)))
_REDUCING = {"dim": _dims, "keepdim": _flag, "dtype": _optional(_DTYPE)}
_LOSS = {"reduction": _choice("reduction", "none", "mean", "sum")}
_FOURIER = {"dims": _INTEGERS, "scale": _choice("scale", "one", "root", "count")}
_CALLER = {"caller": _optional(_text)}

# The table

_ELEMENTWISE = """
    abs acos acosh add add_scaled addcdiv addcmul asin asinh atan atan2 atanh binary_cross_entropy bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil checked_count checked_end
    checked_share checked_total checked_weights clamp clamp_max clamp_min copysign cos cosh cube deg2rad
    digamma elu entr eq erf erfc erfcx erfinv exp exp2 expm1 exponent floor floor_divide floored_root
    floored_variance fmax fmin fmod frac gcd ge gelu gelu_backward gelu_tanh gt hardshrink hardsigmoid
    hardswish hardtanh heaviside huber hypot i0 i0e i1 i1e igamma igammac isfinite isinf isnan lcm ldexp le
    leaky_relu lerp lgamma log log10 log1p log2 log_ndtr logaddexp logaddexp2 logical_and logical_not
    logical_or logical_xor logistic_loss logit lt mantissa maximum minimum mish mul nan_to_num ndtri ne neg
    next_bfloat16 next_float16 nextafter polygamma pow rad2deg reciprocal relu relu_backward remainder round
    round_to_places round_to_tens rsqrt sigmoid sigmoid_backward sign signbit silu silu_backward sin sinc sinh
    softplus softshrink sqrt square squared_error sub tan tanh tanh_backward threshold trigamma true_divide
    trunc trunc_divide where xlog1py xlogy zeta
"""
_COMPLEX = """
    abs acos acosh add angle asin asinh atan atanh conj cos cosh cube eq exp exp2 expm1 isfinite isinf isnan
    log log10 log1p log2 mul ne neg pow reciprocal rsqrt sgn sigmoid sin sinh sqrt square sub tan tanh
    true_divide where
"""
_REDUCTIONS = """
    all amax amin any count_nonzero max_of_all mean min_of_all nansum norm_0 norm_1 norm_2 norm_largest
    norm_smallest prod sum
"""

OPERATIONS: dict[str, Operation] = {}


def _find(name: str, *families: type[Primitive]) -> Primitive:
    for family in families:
        if primitive := family.named(name):
            return primitive
    raise ImportError(f"Saved graphs name the primitive `{name}`, and it is gone.")


def _add(names: str, family: type[Primitive], *arguments: Any, **keywords: Any) -> None:
    for name in names.split():
        OPERATIONS[name] = Operation(_find(name, family), *arguments, **keywords)


def _add_elementwise() -> None:
    for name in _ELEMENTWISE.split():
        found = _find(name, Elementwise, Tuned, WithTensor)
        OPERATIONS[name] = Operation(found, "X" * len(found.operand_names))
    for name in _COMPLEX.split():
        found = _find(name, ComplexElementwise)
        check = needs.complex_choice if name == "where" else needs.complex_operands
        OPERATIONS[f"complex_{name}"] = Operation(found, "T" * len(found.operand_names), check=check)


_add_elementwise()
OPERATIONS["copy"] = Operation(OVERWRITE, "TX")
_add("to", Primitive, "T", {"dtype": _DTYPE, "memory_format": _FORMAT})
_add("empty", Primitive, "")
_add("full", Primitive, "N")
_add("arange linspace", Primitive, "NN", check=needs.vector)
_add("logspace", Primitive, "NNN", check=needs.vector)
_add("eye", Primitive, "", check=needs.matrix)
_add("cat stack", Primitive, "*", {"dim": _integer})
_add("flip", Primitive, "T", {"dims": _INTEGERS}, needs.flip)

_add(_REDUCTIONS, Reduction, "T", _REDUCING)
_add("max min", Reduction, "T", _REDUCING, results=2)
_add("var std", Reduction, "TN", _REDUCING, results=2)
_add("p_norm", Reduction, "TN", _REDUCING)
_add("logsumexp", Reduction, "TX", _REDUCING, needs.logsumexp)
_add(
    "cumsum cumprod cummax cummin logcumsumexp",
    Scan,
    "Tt",
    {"dim": _integer, "direction": _integer},
    needs.scan,
)
_add("sort", Primitive, "T", {"dim": _integer, "count": _optional(_size), "descending": _flag}, needs.sort, 2)
_add("searchsorted", Primitive, "TT", {"right": _flag, "dtype": _DTYPE}, needs.search)

_add("index", Primitive, "TT", {"picks": _PICKS}, needs.picking)
_add("index_put", Primitive, "TTX", {"picks": _PICKS, "accumulates": _flag}, needs.picking)
_COMBINING = {"picks": _PICKS, "reduce": _choice("reduction", "prod", "amax", "amin")}
_add("index_combine", Primitive, "TTX", _COMBINING, needs.picking)
_add("embedding_bag", Primitive, "TTTt", {"is_max": _flag, "has_end": _flag, "padding": _size}, needs.bags, 3)

_add("matmul", Primitive, "TTt", {"transpose_b": _flag}, needs.matmul)
_add("conv2d", Primitive, "TTt", {"sliding": _SLIDING}, needs.convolution)
_TRANSPOSED = {"sliding": _SLIDING, "shape": _SIZES, "memory_format": _FORMAT}
_add("conv2d_input_gradient", Primitive, "TT", _TRANSPOSED, needs.transposed_convolution)
_add("max_pool", Primitive, "T", {**_POOLING, "index_dtype": _DTYPE}, needs.pooling, 2)
_add("average_pool", Primitive, "T", {**_POOLING, "divisor": _DIVISOR}, needs.pooling)
_RESAMPLING = {"resizes": _row(_RESIZE, _RESIZE), "method": _row(_integer, _flag, _flag)}
_add("resample", Primitive, "T", _RESAMPLING, needs.resampling)
_EDGES = {"edges": _row(_choice("padding", "zeros", "border", "reflection"), _flag)}
_add("bilinear_sample", Primitive, "TT", _EDGES, needs.sampling)

_add("softmax log_softmax", Primitive, "T", {"dim": _integer}, needs.contiguous)
_add("layer_norm", Primitive, "TttN", {"shape": _SIZES}, needs.normalization)
_add("rms_norm", Primitive, "TtN", {"shape": _SIZES}, needs.normalization)
_add("group_norm", Primitive, "TttN", {"groups": _size}, needs.normalization)
_add("batch_norm", Primitive, "TttttN", check=needs.batch_norm)
_add("attention", Primitive, "TTTtN", {"is_causal": _flag}, needs.attention)
_add("lstm", Primitive, "TtTt", {"reverse": _flag}, results=3)
_add("recur", Primitive, "TTTt", {"cell": _choice("cell", "gru", "tanh", "relu"), "reverse": _flag})

_add("cross_entropy nll_loss", Primitive, "TTtN", _LOSS, needs.contiguous, 2)
_add("ctc_loss", Primitive, "TTTT", {"blank": _size, "zero_infinity": _flag}, needs.ctc)
_add("multilabel_margin", Primitive, "TT", check=needs.multilabel_margin)

# NumPy computes these, and checks its own arrays. Only `rfft` also has a kernel.
OPERATIONS["fft"] = Operation(fourier.FFT, "T", {**_FOURIER, "inverse": _flag})
OPERATIONS["rfft"] = Operation(fourier.REAL_FFT, "T", _FOURIER, needs.real_transform)
OPERATIONS["irfft"] = Operation(fourier.INVERSE_REAL_FFT, "T", {**_FOURIER, "size": _size})
_add("det matrix_exp", OnMatrices, "T")
_add("slogdet", OnMatrices, "T", results=2)
_add("cholesky inv", OnMatrices, "T", _CALLER, results=2)
_add("solve", OnMatrices, "TT", _CALLER, results=2)
_add("cholesky_solve", OnMatrices, "TT")
_add("solve_triangular", OnMatrices, "TT", {"upper": _flag, "unit": _flag})
_add("qr", OnMatrices, "T", {"complete": _flag}, results=2)
_add("svd", OnMatrices, "T", {"is_full": _flag, "has_vectors": _flag}, results=3)
_add("eig", OnMatrices, "T", {"has_vectors": _flag}, results=2)
_add("eigh", OnMatrices, "T", {"triangle": _choice("triangle", "L", "U"), "has_vectors": _flag}, results=2)
_add("pinv matrix_rank", OnHost, "Txx", {"hermitian": _flag})
