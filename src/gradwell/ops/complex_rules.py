"""How a real primitive runs on complex operands. One that has no rule here is refused.

An elementwise primitive hands over to its form in `complex_elementwise.py`. The others are composites of real
operations on the parts, and so need no derivative of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwell.core.dispatch import apply
from gradwell.core.dtypes import DType, as_dtype, boolean, can_cast, complex128
from gradwell.core.emulation import EMULATORS
from gradwell.core.modes import modes
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.ops import complex_parts
from gradwell.ops.checks import require_one_dtype
from gradwell.ops.complex_elementwise import COMPLEX_FORMS
from gradwell.ops.copying import OVERWRITE
from gradwell.ops.creation import EMPTY, FULL, full
from gradwell.ops.elementwise import Elementwise, promoted_dtype
from gradwell.ops.reducing import reduced_dims
from gradwell.ops.reinterpreting import as_complex, view_as_real

Rule = Callable[..., Tensor]  # takes the primitive, its operands, and its parameters by name


def _as_tensor(value: Any, dtype: DType) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(dtype)
    if not isinstance(value, complex | np.complexfloating):
        return full((), value, dtype=dtype, device="cpu")
    real, imag = (full((), float(x), dtype=dtype.to_real(), device="cpu") for x in (value.real, value.imag))
    return complex_parts.complex(real, imag)


def _parts(z: Any) -> Sequence[Any]:
    if isinstance(z, Tensor):
        return view_as_real(z).unbind(-1)
    return (None, None) if z is None else (float(z.real), float(z.imag))


def _reduce_pairs(primitive: Primitive, x: Tensor, *, dim: Any, keepdim: bool, dtype: Any) -> Tensor:
    x = x if dtype is None else x.to(as_dtype(dtype))
    if not x.is_complex():
        return apply(primitive, (x,), (dim, keepdim, dtype))
    dims = reduced_dims(dim, x.ndim)
    return as_complex(apply(primitive, (view_as_real(x),), (dims, keepdim, None))) if dims else x.clone()


def _on_each_part(primitive: Primitive, x: Tensor, *others: Any, **keywords: Any) -> Tensor:
    """For a primitive that is linear in its first operand, with real coefficients."""
    if not x.is_complex() or any(isinstance(each, Tensor) and each.is_complex() for each in others):
        raise _refusal(primitive)
    parts = [part.contiguous() if x.is_contiguous() else part for part in _parts(x)]
    return complex_parts.complex(*(apply(primitive, (p, *others), (*keywords.values(),)) for p in parts))


def _on_truth(primitive: Primitive, *operands: Any, **keywords: Any) -> Tensor:
    return apply(primitive, [each != 0 for each in operands], (*keywords.values(),))


def _matmul(primitive: Primitive, a: Tensor, b: Tensor, bias: Tensor | None, *, transpose_b: bool) -> Tensor:
    require_one_dtype("matmul", a._layout, b._layout, None if bias is None else bias._layout)
    (p, q), (r, s) = _parts(a), _parts(b)
    pr, qs, ps, qr = (
        apply(primitive, (*two, None), (transpose_b,)) for two in ((p, r), (q, s), (p, s), (q, r))
    )
    product = complex_parts.complex(pr - qs, ps + qr)
    return product if bias is None else product + bias


def _put(primitive: Primitive, x: Tensor, index: Tensor, values: Any, **keywords: Any) -> Tensor:
    if isinstance(values, Tensor):
        require_one_dtype(keywords["picks"].name, x._layout, values._layout)
        values = values.clone() if values._storage is x._storage else values
    for position, given in enumerate(_parts(values)):
        part = view_as_real(x).select(-1, position)
        apply(primitive, (part, index, given), (*keywords.values(),), (part,))
    return x


_RULES: dict[str, Rule] = {
    "add_scaled": lambda _, a, b, alpha: a + alpha * b,
    "addcmul": lambda _, x, a, b, value: x + value * a * b,
    "addcdiv": lambda _, x, a, b, value: x + value * a / b,
    "lerp": lambda _, start, end, weight: start + weight * (end - start),
    "matmul": _matmul,
    "index_put": _put,
    **dict.fromkeys(("sum", "mean"), _reduce_pairs),
    **dict.fromkeys(("index", "cumsum"), _on_each_part),
    **dict.fromkeys(("any", "all", "count_nonzero"), _on_truth),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor", "logical_not"), _on_truth),
}


def _refusal(primitive: Primitive) -> NotImplementedError:
    return NotImplementedError(
        f"{primitive.name} is not implemented for complex numbers. Work on `.real` and `.imag`, or on "
        "`gw.view_as_real(...)`."
    )


def _run_elementwise(primitive: Elementwise, operands: Sequence[Any], into: tuple[Tensor, ...]) -> Tensor:
    conditions, values = operands[: primitive.conditions], operands[primitive.conditions :]
    if any(getattr(each, "dtype", None) is not boolean for each in conditions):
        raise RuntimeError(f"{primitive.name}: expected a bool tensor as the condition.")
    dtype = promoted_dtype([x._layout if isinstance(x, Tensor) else type(x) for x in values]).to_complex()
    converted = [_as_tensor(each, dtype) for each in values]
    return apply(COMPLEX_FORMS[primitive.name], (*conditions, *converted), (), into)


def _update_pairs(primitive: Primitive, operands: Sequence[Any], into: tuple[Tensor, ...]) -> Any:
    """An optimiser treats the two parts of a parameter as two parameters."""
    pairs = {id(x): view_as_real(x) for x in (*operands, *into) if isinstance(x, Tensor) and x.is_complex()}
    apply(primitive, [pairs.get(id(x), x) for x in operands], (), tuple(pairs[id(x)] for x in into))
    return into[0] if len(into) == 1 else into


def _run_complex(
    primitive: Primitive, operands: Sequence[Any], parameters: tuple[Any, ...], into: tuple[Tensor, ...]
) -> Any:
    if primitive is FULL or primitive is OVERWRITE:  # of a Python complex
        target = into[0] if into else apply(EMPTY, (), parameters)
        return target.copy_(_as_tensor(operands[-1], complex128))
    if isinstance(primitive, Elementwise) and primitive.name in COMPLEX_FORMS:
        return _run_elementwise(primitive, operands, into)
    if into and primitive.name.endswith("_update") and all(each.is_complex() for each in into):
        return _update_pairs(primitive, operands, into)
    if primitive.name not in _RULES:
        raise _refusal(primitive)
    rule, keywords = _RULES[primitive.name], primitive.keywords(parameters)
    if not into or primitive.updates:
        return rule(primitive, *operands, **keywords)
    (target,) = into
    if modes.grad_enabled:  # the composite may save what is about to be overwritten
        operands = [x.clone() if getattr(x, "_storage", None) is target._storage else x for x in operands]
    result = rule(primitive, *operands, **keywords)
    if result.shape != target.shape or not can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"{primitive.name}: a {result.dtype.name} result of shape {tuple(result.shape)} doesn't fit "
            f"into {target.dtype.name} of shape {tuple(target.shape)}."
        )
    return target.copy_(result)


EMULATORS["complex"] = _run_complex
