"""Random tensors and random fills."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

from gradwell.compiler.language import Number
from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import Scalar
from gradwell.core.layout import dense
from gradwell.core.shapes import as_float, broadcast, either
from gradwell.core.tensor import Tensor
from gradwell.ops.arithmetic import zero_gradient
from gradwell.ops.attach import method
from gradwell.ops.creation import Options, finished, layout_like, new_layout
from gradwell.ops.distributions import (
    CAUCHY,
    EXPONENTIAL,
    INTEGER,
    PERMUTATION,
    PICK,
    coin_flips,
    draw,
    integers,
    normals,
    uniforms,
    whole_numbers,
)
from gradwell.ops.elementwise import Elementwise, Operand
from gradwell.ops.generators import Generator
from gradwell.ops.tuned import Tuned
from gradwell.ops.views import Shape

__all__ = [
    "bernoulli", "multinomial", "normal", "rand", "rand_like", "randint", "randint_like", "randn",
    "randn_like", "randperm",
]  # fmt: skip


def rand(
    *sizes: Shape, size: Shape | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Uniform random numbers from 0 up to but without 1."""
    return finished(uniforms(new_layout(either(sizes, size) or (None,), options), generator), options)


def randn(
    *sizes: Shape, size: Shape | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Normal random numbers, with mean 0 and variance 1."""
    return finished(normals(new_layout(either(sizes, size) or (None,), options), generator), options)


def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """`rand`, with the shape, dtype, device and memory format of `input`."""
    return finished(uniforms(layout_like(input, options), generator), options)


def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """`randn`, with the shape, dtype, device and memory format of `input`."""
    return finished(normals(layout_like(input, options), generator), options)


def _bounds(name: str, low: Any, high: Any) -> tuple[int, int]:
    """A single bound is the upper one."""
    if low is None and high is None:
        raise TypeError(f"{name} needs the bound `high`.")
    return (0, low) if high is None else (0 if low is None else low, high)


def randint(
    low: int | None = None,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Random integers from `low`, or 0, up to but without `high`.

    >>> gw.randint(10, (2, 3)).shape == gw.randint(5, 10, (2, 3)).shape
    True
    """
    if size is None and isinstance(high, Sequence):
        high, size = None, high
    if not isinstance(size, Sequence):
        raise TypeError(f"randint needs a `size` that is a tuple of integers, and not {size!r}.")
    layout = new_layout((size,), options, dtypes.int64)
    return finished(integers(layout, generator, *_bounds("randint", low, high)), options)


def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint`, with the shape, dtype, device and memory format of `input`."""
    layout = layout_like(input, options)
    return finished(integers(layout, generator, *_bounds("randint_like", low, high)), options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers below `n` in a random order."""
    layout = new_layout((n,), options, dtypes.int64)
    if n - 1 > whole_numbers(layout.dtype)[1]:
        raise RuntimeError(f"randperm: n={n} is too large for {layout.dtype.name}.")
    random = draw(INTEGER, layout.like(dtypes.int64), generator, 0, 0)
    return finished(apply(PERMUTATION, (random,), (layout.dtype,)), options)


def _shifted(noise: Number, mean: Number, std: Number) -> Number:
    if not std >= 0:
        raise RuntimeError("normal expects all elements of std >= 0.0")
    return mean + std * noise


def _is_below(noise: Number, p: Number) -> Number:
    if not 0 <= p <= 1:
        raise RuntimeError("bernoulli expects all probabilities to be in [0, 1].")
    return noise < p


# As in PyTorch, a sample has a gradient of zero.
SHIFTED_NOISE = Tuned("shifted_noise", _shifted, [None, zero_gradient, zero_gradient])
NOISE_IS_BELOW = Elementwise("noise_is_below", _is_below, [None, zero_gradient])


def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal random numbers. `mean` and `std` are numbers with a `size`, or one at least is a tensor."""
    if size is not None:
        return finished(
            normals(new_layout((size,), options), generator, as_float(mean), as_float(std)), options
        )
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if not tensors or options.keys() - {"out"}:
        raise TypeError("normal takes two numbers with a `size` and a factory's options, or else tensors.")
    if not isinstance(std, Tensor) and not std >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}.")
    shape = broadcast("normal", [each.shape for each in tensors])
    noise = normals(tensors[0]._layout.resized(shape), generator)
    return finished(apply(SHIFTED_NOISE, (noise, mean, std)), options)


@method
def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None, out: Tensor | None = None
) -> Tensor:
    """1 with the probability that each element gives, or else with probability `p`, and otherwise 0."""
    if p is not None:
        return finished(coin_flips(input._layout.like(), generator, p), {"out": out})
    return finished(apply(NOISE_IS_BELOW, (uniforms(input._layout.like(), generator), input)), {"out": out})


def _checked_weight(weight: Number, total: Number, wait: Number) -> Number:
    if not 0 <= weight < math.inf:
        raise RuntimeError("multinomial: the probability tensor contains either `inf`, `nan` or element < 0.")
    if not total > 0:
        raise RuntimeError("invalid multinomial distribution (sum of probabilities <= 0)")
    return weight / total / wait


RELATIVE_WEIGHT = Elementwise("relative_weight", _checked_weight)


@method
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Indices drawn from each row of weights, which need not sum to 1.

    >>> gw.multinomial(gw.tensor([0.0, 3.0, 0.0]), 2, replacement=True)
    tensor([1, 1])
    """
    if input.ndim not in (1, 2) or not input.is_floating_point():
        raise RuntimeError(
            f"multinomial needs a vector or a matrix of floats, and this is {input.dtype.name} with shape "
            f"{tuple(input.shape)}."
        )
    choices = input.shape[-1]
    if num_samples <= 0 or not choices or (num_samples > choices and not replacement):
        manner = "with" if replacement else "without"
        raise RuntimeError(f"multinomial cannot sample {num_samples} of {choices} {manner} replacement.")
    if choices > 2**24:  # a float32 wait has no more values than this
        raise RuntimeError(f"multinomial: the number of categories cannot exceed 2^24, and it is {choices}.")
    weights = input.detach()
    largest = weights.amax(-1, keepdim=True)
    if replacement and num_samples > 1:
        running = apply(RELATIVE_WEIGHT, (weights, largest, 1.0)).cumsum(-1, dtype=dtypes.float64)
        points = uniforms(dense((*input.shape[:-1], num_samples), dtypes.float64, input.device), generator)
        return finished(apply(PICK, (running.contiguous(), points)), {"out": out})
    # A race: each choice waits for an exponential time at its own rate, and the first to finish are taken.
    waits = draw(EXPONENTIAL, input._layout.resized(input.shape), generator, 1.0)
    speeds = apply(RELATIVE_WEIGHT, (weights, largest, waits))
    winners = speeds.argmax(-1, keepdim=True) if num_samples == 1 else speeds.topk(num_samples)[1]
    return finished(winners, {"out": out})


@method
def uniform_(
    input: Tensor, from_: Scalar = 0, to: Scalar = 1, *, generator: Generator | None = None, **named: Scalar
) -> Tensor:
    """Fill with uniform random numbers from `from` up to but without `to`."""
    return input.copy_(uniforms(input._layout.like(), generator, _from_keyword(from_, named), to))


@method
def normal_(
    input: Tensor, mean: Scalar = 0, std: Scalar = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill with normal random numbers."""
    return input.copy_(normals(input._layout.like(), generator, mean, std))


@method
def exponential_(input: Tensor, lambd: Scalar = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with exponential random numbers, whose mean is `1 / lambd`."""
    if not lambd > 0 or not input.is_floating_point():
        raise RuntimeError(
            f"exponential_ expects floats and lambda > 0.0, but found {input.dtype} and {lambd}."
        )
    return input.copy_(draw(EXPONENTIAL, input._layout.like(), generator, float(lambd)))


@method
def log_normal_(
    input: Tensor, mean: Scalar = 1, std: Scalar = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fill with random numbers whose logarithms are normal, with this mean and deviation."""
    if not std > 0:
        raise RuntimeError(f"log_normal_ expects std > 0.0, but found std={std}.")
    return input.copy_(normals(input._layout.like(), generator, mean, std).exp())


@method
def cauchy_(
    input: Tensor, median: Scalar = 0, sigma: Scalar = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill with Cauchy random numbers, half of which lie within `sigma` of `median`."""
    if not sigma > 0 or not input.is_floating_point():
        raise RuntimeError(f"cauchy_ expects floats and sigma > 0.0, but found {input.dtype} and {sigma}.")
    return input.copy_(draw(CAUCHY, input._layout.like(), generator, as_float(median), as_float(sigma)))


@method
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with random counts of trials up to the first success, where each succeeds with probability `p`."""
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_ expects p to be in (0, 1), but got p={p}.")
    waits = draw(EXPONENTIAL, input._layout.like(dtypes.float64), generator, -math.log1p(-p))
    return input.copy_(waits.ceil())


@method
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with 1 at probability `p`, a number or a tensor, and otherwise with 0."""
    if isinstance(p, Tensor):
        return input.copy_(bernoulli(p.expand(input.shape), generator=generator))
    return input.copy_(coin_flips(input._layout.like(), generator, p))


_ABSENT: Any = object()


@method
def random_(
    input: Tensor,
    from_: int | None = None,
    to: int | None = _ABSENT,
    *,
    generator: Generator | None = None,
    **named: int,
) -> Tensor:
    """Fill with random integers from `from`, or 0, up to but without `to`, or as far as the dtype goes."""
    low = _from_keyword(from_, named)
    if to is _ABSENT:
        low, to = None, low
    high = whole_numbers(input.dtype)[1] + 1 if to is None else to
    return input.copy_(integers(input._layout.like(), generator, low or 0, high))


def _from_keyword(positional: Any, named: dict[str, Any]) -> Any:
    """The argument that PyTorch calls `from`, which a Python signature can't."""
    if unknown := named.keys() - {"from"}:
        raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
    return named.get("from", positional)
