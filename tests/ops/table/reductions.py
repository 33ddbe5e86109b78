from tests.ops.table import FLOATS, ONE, Row

# Vectors along and across, several parts, too few columns or results for a vector, and nothing to reduce.
MATRICES = [[(3, 37)], [(300, 19)], [(40, 2)], [(0, 3)], [(3, 0)], [(2, 3, 4, 5)], [()]]
IMAGES = [[(2, 3, 4, 5)], [(9, 17, 6, 7)], [(2, 3, 2, 3, 2, 3)]]


def over_dims(name, several=True, **options):
    """Rows for a reduction over everything, the first dimension, the last, and several."""
    rows = [
        Row(name, lambda m, x: getattr(m, name)(x), ONE, **options),
        Row(f"{name}_first", lambda m, x: getattr(m, name)(x, dim=0), MATRICES, **options),
        Row(f"{name}_last", lambda m, x: getattr(x, name)(dim=-1, keepdim=True), MATRICES, **options),
    ]
    if several:
        rows.append(Row(f"{name}_several", lambda m, x: getattr(x, name)(dim=[0, 2, -1]), IMAGES, **options))
    return rows


ROWS = [
    *over_dims("sum"),
    *over_dims("nansum"),
    *over_dims("mean"),
    *over_dims("prod", several=False, low=-2.5, high=2.5),
    *over_dims("any", low=-1.0, high=1.01),
    *over_dims("all", low=0.0, high=100.0),
    Row("sum_as_float64", lambda m, x: x.sum(axis=0, keepdims=True, dtype=m.float64), ONE),
    Row("sum_as_bool", lambda m, x: x.sum(0, dtype=m.bool), ONE, order=0),
    Row("sum_repeated_dim", lambda m, x: x.sum((0, -2)), [[(2, 3, 4)], [(2, 3)]]),
    Row("sum_of_expanded", lambda m, x: x.expand(5, 3, 37).sum((0, 2)), [[(3, 1)], [(37,)]], FLOATS),
    Row("mean_as_float64", lambda m, x: x.mean(dtype=m.float64), ONE),
    Row("any_of_no_dims", lambda m, x: x.any(dim=()), ONE, strides=False),
    Row("count_nonzero", lambda m, x: (m.count_nonzero(x), x.count_nonzero(0)), MATRICES, strides=False),
    Row("sum_to_size", lambda m, x: x.sum_to_size(3, 1, 5), [[(2, 3, 4, 5)], [(3, 1, 5)], [(4, 5)]]),
]
