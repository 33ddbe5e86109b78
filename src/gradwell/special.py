"""Special functions, under the names that `torch.special` has."""

from gradwell.ops import (
    digamma,
    erf,
    erfc,
    erfinv,
    exp2,
    expm1,
    i0,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    polygamma,
    round,
    sinc,
    softmax,
    xlogy,
)
from gradwell.ops import igamma as gammainc
from gradwell.ops import igammac as gammaincc
from gradwell.ops import lgamma as gammaln
from gradwell.ops import mvlgamma as multigammaln
from gradwell.ops import sigmoid as expit
from gradwell.ops.special_functions import entr, erfcx, i0e, i1, i1e, log_ndtr, ndtr, ndtri, xlog1py, zeta

__all__ = [
    "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc", "gammaincc",
    "gammaln", "i0", "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp",
    "modified_bessel_i0", "modified_bessel_i1", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round",
    "sinc", "softmax", "xlog1py", "xlogy", "zeta",
]  # fmt: skip

psi, modified_bessel_i0, modified_bessel_i1 = digamma, i0, i1
