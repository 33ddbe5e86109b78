import numpy as np

from tests.ops.table import ONE, TWO, Fixed, Row

BLOCK = [[(2, 3, 4, 5)], [(2, 3, 0, 5)], [(2,)]]
MASK = Fixed(np.arange(12).reshape(3, 4) % 3 == 0)
PAIRS = [Fixed([[0], [-1]]), Fixed([1, 2, 1])]


def assigned(x, index, value):
    x = x.clone()
    x[index] = value
    return x


ROWS = [
    Row("getitem_basic", lambda m, x: (x[1], x[..., None, 1::2], x[-1, :9, :, 0], x[...], x[()]), BLOCK),
    Row("getitem_lists", lambda m, x: (x[[1, 0, 1]], x[:, [2, -3]], x[[0], :, :, [4, 1]], x[[]]), BLOCK),
    Row("getitem_tensors", lambda m, x, i, j: (x[i, j], x[:, i, j], x[i, :, j]), [[(2, 3, 4, 5), *PAIRS]]),
    Row(
        "getitem_mask",
        lambda m, x, mask: x[:, mask],
        [[(2, 3, 4, 5), MASK], [(2, 3, 4), MASK], [(2, 3, 5), MASK]],
    ),
    Row(
        "setitem_basic", lambda m, x, value: assigned(x, (0, slice(1, None)), value), [[(2, 3, 4), (1, 1, 4)]]
    ),
    Row("setitem_number", lambda m, x: assigned(assigned(x, 1, 2.5), ([0], -1), 3), BLOCK),
    Row(
        "setitem_mask",
        lambda m, x, mask, value: assigned(x, mask, value),
        [[(3, 4, 5), MASK, each] for each in ((), (5,), (4, 1), (3,))],
    ),
    Row(
        "index_put",
        lambda m, x, i, j, values: (
            m.index_put(x, (i, j), values, accumulate=True),
            x.index_put((i,), values),
        ),
        [[(2, 3, 37), *PAIRS, (3, 37)], [(2, 3), *PAIRS, ()], [(2, 2), *PAIRS, ()]],
    ),
    Row(
        "nonzero",
        lambda m, x: (m.nonzero(x > 1), x.argwhere(), *x.nonzero(as_tuple=True)),
        [*ONE, [(9000,)]],
        order=0,
    ),
    Row("masked_select", lambda m, a, b: m.masked_select(a, b > 0), TWO),
    Row("contains", lambda m, x: (1 in x, 9 in x), ONE, order=0),
    Row("reversed", lambda m, x: reversed(x), ONE),
]
