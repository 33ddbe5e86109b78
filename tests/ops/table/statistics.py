import math

from tests.ops.table import FLOATS, ONE, TWO, Row
from tests.ops.table.reductions import IMAGES, MATRICES

FULL = [[(3, 37)], [(300, 19)], [(40, 2)], [(2, 3, 4, 5)]]


def norms(name, p):
    # The square gives the piecewise linear norms a second derivative.
    return Row(name, lambda m, x: (m.norm(x, p, 0), x.norm(p, -1, True).square()), MATRICES, nonfinite=p > 0)


ROWS = [
    Row("var", lambda m, x: (m.var(x), x.var(False), x.var(0, correction=0.5)), FULL),
    Row("std", lambda m, x: (m.std(x), x.std(-1, False, True), x.std(axis=0)), FULL),
    Row("var_mean", lambda m, x: m.var_mean(x, (0, 2), keepdim=True), IMAGES, nonfinite=False),
    Row("std_mean", lambda m, x: m.std_mean(x, -1, correction=0), FULL, nonfinite=False),
    Row("logsumexp", lambda m, x: (m.logsumexp(x, 0), x.logsumexp(-1, True)), MATRICES),
    Row("logsumexp_of_large", lambda m, x: m.logsumexp(x, (0, 2)), IMAGES, FLOATS, low=90.0, high=99.0),
    Row("norm", lambda m, x: (x.norm(), m.norm(x, "fro", 0, dtype=m.float64)), ONE),
    Row("norm_of_zeros", lambda m, x: (x * 0).norm(), ONE, FLOATS, order=1),
    *(norms(f"norm_{p}", p) for p in (0, 1, 2, 3.5, 0.5, -2, math.inf, -math.inf)),
    Row("dist", lambda m, a, b: (m.dist(a, b), a.dist(b, 1)), TWO, FLOATS),
]
