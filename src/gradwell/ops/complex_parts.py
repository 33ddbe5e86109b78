"""Complex tensors from their parts, and their parts from them."""

from __future__ import annotations

import math

from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import attach, deliver, method
from gradwell.ops.comparison import where
from gradwell.ops.complex_elementwise import ANGLE, CONJ, SGN
from gradwell.ops.joining import stack
from gradwell.ops.reinterpreting import as_complex, view_as_real

__all__ = [
    "adjoint", "angle", "complex", "conj", "conj_physical", "imag", "is_complex", "is_conj", "isreal",
    "polar", "real", "resolve_conj", "resolve_neg", "sgn",
]  # fmt: skip

is_complex = Tensor.is_complex


def _require_parts(name: str, first: Tensor, second: Tensor) -> None:
    if first.dtype is not second.dtype or first.dtype not in (dtypes.float32, dtypes.float64):
        error = NotImplementedError if first.dtype.is_half else RuntimeError
        raise error(
            f"{name}: expected two float32 or two float64 tensors, but got {first.dtype.name} and "
            f"{second.dtype.name}."
        )


def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex tensor with these parts, which are broadcast together."""
    _require_parts("complex", real, imag)
    if real.shape != imag.shape:
        shape = (real.detach() == imag.detach()).shape
        real, imag = real.expand(shape), imag.expand(shape)
    return deliver(as_complex(stack((real, imag), -1)), out)


def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex tensor with these magnitudes, and these angles in radians."""
    _require_parts("polar", abs, angle)
    return complex(abs * angle.cos(), abs * angle.sin(), out=out)


def real(input: Tensor) -> Tensor:
    """A view of the real parts. A tensor that isn't complex is its own."""
    return view_as_real(input).select(-1, 0) if input.is_complex() else input


def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts of a complex tensor."""
    if not input.is_complex():
        raise RuntimeError(
            f"imag is not implemented for tensors with non-complex dtypes, like {input.dtype}."
        )
    return view_as_real(input).select(-1, 1)


def _set_real(input: Tensor, value: Tensor) -> None:
    real(input).copy_(value)


def _set_imag(input: Tensor, value: Tensor) -> None:
    imag(input).copy_(value)


attach("real", property(real, _set_real))
attach("imag", property(imag, _set_imag))


@method
def conj(input: Tensor) -> Tensor:
    """The complex conjugates, in new memory. A tensor that isn't complex is its own."""
    return apply(CONJ, (input,)) if input.is_complex() else input


@method
def conj_physical(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The same as `conj`."""
    return deliver(conj(input), out)


@method
def conj_physical_(input: Tensor) -> Tensor:
    return apply(CONJ, (input,), (), (input,)) if input.is_complex() else input


@method
def is_conj(input: Tensor) -> bool:
    """False: `conj` computes its result at once, and leaves no flag on a view."""
    return False


@method
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since no conjugation is ever pending."""
    return input


@method
def resolve_neg(input: Tensor) -> Tensor:
    """The tensor itself, since no negation is ever pending."""
    return input


@method
def adjoint(input: Tensor) -> Tensor:
    """The conjugates, with the last two dimensions swapped."""
    return conj(input.mT)


def _conjugate_transpose(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input.ndim not in (0, 2):
        raise RuntimeError(
            f"tensor.H is only supported on matrices, and this has shape {tuple(input.shape)}."
        )
    return adjoint(input)


attach("mH", property(adjoint))
attach("H", property(_conjugate_transpose))


@method
def angle(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The angle of each element in the complex plane, in radians. A negative real number's is pi."""
    if input.is_complex():
        return deliver(apply(ANGLE, (input,)), out)
    x = input if input.is_floating_point() else input.to(dtypes.get_default_dtype())
    return deliver(where(x.isnan(), x, x.sign().clamp(max=0).abs() * math.pi), out)


@method
def sgn(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Each element over its magnitude, and 0 for 0."""
    return deliver(apply(SGN, (input,)) if input.is_complex() else input.sign(), out)


@method
def sgn_(input: Tensor) -> Tensor:
    return apply(SGN, (input,), (), (input,)) if input.is_complex() else input.sign_()


@method
def isreal(input: Tensor) -> Tensor:
    """Where the imaginary part is zero."""
    return imag(input) == 0 if input.is_complex() else input.new_ones(input.shape, dtype=dtypes.boolean)
