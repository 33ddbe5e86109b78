import numpy as np

from tests.ops.table import FLOATS, INTEGERS, Fixed, Row

NUMBERS = (*INTEGERS, *FLOATS)
MATRICES = [[(3, 12)], [(1, 1)]]
EDGES = Fixed(np.array([-3.0, -1.0, 0.0, 0.0, 2.0], "float32"))
PLACES = Fixed(np.array([[0, 2, 2, 0], [1, 1, 1, 3]]))


def middles(m, x):
    return (x.median(), x.nanmedian(), *x.median(1), *m.nanmedian(x, 0, True), x.kthvalue(1).values)


def quantiles(m, x):
    return x.quantile(0.3, 1), m.nanquantile(x, x.new_ones(2) * 0.7, -1, True, interpolation="nearest")


def running(m, x):
    return (*x.cummax(1), *m.cummin(x, 0))


def lookups(m, x, edges):
    x = x.contiguous()  # or PyTorch warns
    return m.bucketize(x, edges, right=True), m.searchsorted(edges, x.round()), m.isin(x.round(), edges)


def reducing_scatters(m, x, src, index):
    return [x.scatter_reduce(1, index, src, how, include_self=how != "mean") for how in ("amax", "mean")]


ROWS = [
    Row("median", middles, MATRICES, FLOATS, order=1, strides=False),
    Row("quantile", quantiles, MATRICES, FLOATS, order=1, strides=False),
    Row("cummax", running, MATRICES, order=1),
    Row("searchsorted", lookups, [[(3, 37), EDGES]], NUMBERS, order=0, strides=False),
    Row("scatter_reduce", reducing_scatters, [[(2, 5), (2, 4), PLACES]], NUMBERS, order=1, strides=False),
]
