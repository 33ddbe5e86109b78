"""Covariances and correlations between variables."""

from __future__ import annotations

from gradwell.core import dtypes
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import method
from gradwell.ops.comparison import result_type
from gradwell.ops.guards import guard

__all__ = ["corrcoef", "cov"]

_checked_weights = guard("checked_weights", "cov: fweights and aweights cannot be negative.")
_checked_total = guard("checked_total", "cov: the weights sum to zero, so they can't be normalised.")


def _weights(name: str, weights: Tensor, like: Tensor, category: int) -> Tensor:
    count = like.shape[1]
    if weights.ndim > 1 or weights.numel() != count or weights.dtype.category != category:
        raise RuntimeError(
            f"cov: {name} must be a vector of {count} {('integers', 'floats')[category - 1]}, and it is "
            f"{weights.dtype.name} of shape {tuple(weights.shape)}."
        )
    return _checked_weights(~(weights < 0), weights).double()


@method
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariance matrix of variables in rows, with an observation in each column.

    `fweights` says how often each observation occurred, and `aweights` how much each matters.
    """
    if input.ndim > 2 or input.dtype is dtypes.boolean:
        raise RuntimeError(
            f"cov: expected numbers in at most two dimensions, but got {input.dtype.name} of shape "
            f"{tuple(input.shape)}."
        )
    rows = (input if input.ndim == 2 else input.reshape(1, input.numel())) * 1.0
    if fweights is None and aweights is None:
        if (freedom := rows.shape[1] - correction) <= 0:
            warn(f"cov(): degrees of freedom is <= 0, with {correction=} and {rows.shape[1]} observations.")
        centred = rows - rows.mean(1, keepdim=True)
        return (centred @ centred.T.conj() / max(freedom, 0)).squeeze()
    # In double precision, since uneven weights make the divisor cancel.
    frequency = 1 if fweights is None else _weights("fweights", fweights, rows, 1)
    importance = 1 if aweights is None else _weights("aweights", aweights, rows, 2)
    weights = rows.new_ones(rows.shape[1], dtype=dtypes.float64) * frequency * importance
    total = _checked_total(weights.sum() != 0, weights.sum())
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    divisor = total - correction * ((weights * importance).sum() / total)
    dtype = rows.dtype if aweights is None else result_type(rows, aweights)
    return (centred @ (centred * weights).T.conj() / divisor.clamp(min=0)).to(dtype).squeeze()


@method
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlation between each two variables in rows, with an observation in each column."""
    if input.is_complex():
        raise NotImplementedError(
            f"corrcoef is not implemented for {input.dtype.name}: it needs real numbers."
        )
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviations = covariance.diagonal().sqrt()
    return (covariance / deviations.unsqueeze(1) / deviations).clamp(-1, 1)
