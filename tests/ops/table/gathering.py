import numpy as np

from tests.ops.table import FLOATS, Fixed, Row


def indices(stop, *shape, start=0):
    return Fixed(np.random.default_rng(stop).integers(start, stop, shape))


GATHERS = [
    [(3, 37), indices(37, 3, 50)],
    [(2, 3, 4, 5), indices(3, 2, 6, 3, 5)],
    [(3, 4), indices(4, 3, 0)],
    [(3, 4), indices(9, 3, 5)],
    [(3, 4), indices(4, 4, 2)],
    [(3, 4), indices(4, 3, 9, start=-2)],
]
SCATTERS = [
    [(3, 37), indices(37, 3, 50), (3, 50)],
    [(2, 3, 4, 5), indices(3, 2, 6, 3, 5), (2, 7, 4, 5)],
    [(3, 4), indices(4, 3, 0), (3, 0)],
    [(3, 4), indices(4, 3, 2), (3, 1)],
]
SAME_SHAPES = [SCATTERS[0], [(2, 3, 4, 5), indices(3, 2, 6, 3, 5), (2, 6, 3, 5)], *SCATTERS[2:]]
SLICES = [[(5, 37), indices(5, 8)], [(3, 2, 4, 5), indices(3, 4)], [(5,), indices(5, 0)], [(), indices(1, 1)]]
SOURCES = [[(5, 37), Fixed([3, 0]), (2, 37)], [(3, 2, 4, 5), Fixed([1]), (1, 2, 4, 5)], [(), Fixed([0]), ()]]
WORDS = [
    [indices(5, 3, 4), (5, 37)],
    [Fixed(np.int32([1, 1])), (2, 1)],
    [Fixed(2), (5, 3)],
    [Fixed([5]), (5, 3)],
]

ROWS = [
    Row("gather", lambda m, x, index: m.gather(x, 1, index), GATHERS),
    Row("gather_0d", lambda m, x, index: x.gather(0, index), [[(), Fixed(0)], [(3,), Fixed(2)]]),
    Row("scatter", lambda m, x, index, src: m.scatter(x, 1, index, src), SAME_SHAPES),
    Row("scatter_part", lambda m, x, index, src: x.scatter(1, index, src), SCATTERS, order=0),
    Row("scatter_value", lambda m, x, index: x.clone().scatter_(1, index, value=1), GATHERS),
    Row("scatter_add", lambda m, x, index, src: m.scatter_add(x, 1, index, src), SAME_SHAPES),
    Row("index_select", lambda m, x, index: m.index_select(x, 0, index), [*SLICES, [(3, 2), Fixed([3])]]),
    Row("index_select_last", lambda m, x, index: x.index_select(-1, index), [*SLICES, [(3, 2), Fixed([2])]]),
    Row(
        "index_add",
        lambda m, x, index, source: m.index_add(x, 0, index, source, alpha=2),
        [*SOURCES, [(5, 37), indices(5, 9), (9, 37)], [(4,), indices(4, 9), (9,)], [(4,), Fixed([1]), (2,)]],
    ),
    Row("index_copy", lambda m, x, index, source: m.index_copy(x, 0, index, source), SOURCES),
    Row("index_fill", lambda m, x, index: m.index_fill(x, -1, index, 1), [*SLICES, [(2, 3), Fixed([-1])]]),
    Row(
        "index_fill_tensor",
        lambda m, x, i, value: x.index_fill(0, i, value),
        [[*each, ()] for each in SLICES],
    ),
    Row(
        "take",
        lambda m, x, index: m.take(x, index),
        [[(3, 4), indices(12, 2, 5, start=-12)], [(2,), Fixed(2)]],
    ),
    Row(
        "take_along_dim",
        lambda m, x, index: (m.take_along_dim(x, index, 1), x.contiguous().take_along_dim(index)),
        [[(3, 4), indices(4, 1, 6)], [(1, 4, 2), indices(4, 3, 2, 2)]],
    ),
    Row("embedding", lambda m, index, weight: m.nn.functional.embedding(index, weight), WORDS),
    Row("embedding_padding", lambda m, index, weight: m.nn.functional.embedding(index, weight, -1), WORDS),
    Row(
        "embedding_max_norm",
        lambda m, index, weight: m.nn.functional.embedding(index, weight.clone(), max_norm=4.0),
        [[indices(5, 3, 4), (5, 3)]],
        FLOATS,
        nonfinite=False,
    ),
    Row(
        "one_hot",
        lambda m, index: (m.nn.functional.one_hot(index, 6), m.nn.functional.one_hot(index)),
        [[indices(5, 3, 4)], [Fixed(2)], [Fixed([6])], [Fixed([-1])]],
        ("int64",),
    ),
]
